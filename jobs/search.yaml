# hpc-train study search jobs/search.yaml --trials 30 --study_dir studies/search
# hpc-train train studies/search/best.yaml
run_dir: runs/unsearched    # For `train`, which ignores the search section.
n_epochs: 20
search:
  lr: {low: 3e-4, high: 1e-2, log: true}
  batch_size: [2, 4, 8]
  dropout: {low: 0, high: 0.2, step: 0.05}
  preprocess_type: [normalization, standardization]
slurm:
  time: "00:30:00"
