# The finer levels of the run of jobs/benchmark.yaml, tuned until validation stops improving.
data_dir: data
run_dir: runs/fine_tune
init_from: runs/benchmark
lr: 0.0005
stages:
  - {blocks: [level1, level2]}
early_stop_metric: near_wall_error
metrics: near_wall_error
patience: 5
min_delta: 1e-4
