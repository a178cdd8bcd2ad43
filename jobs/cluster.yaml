# Generate a set, train on it in as many one-hour jobs as that takes, then score it.
#   hpc-train submit jobs/cluster.yaml --site slurm/sites/cpu.yaml --wait
data_dir: data
run_dir: runs/cluster
n_epochs: 200
slurm:
  ntasks: 2
  cpus_per_task: 1
  time: 01:00:00
  generate: {train: 2048, val: 128, test: 128}
  infer: true
