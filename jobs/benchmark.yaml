# The accuracy benchmark of docs/internals/performance.md.
#   hpc-train generate data --train 512 --val 64 --test 64 --reynolds 12 --ranks 2
#   horovodrun -np 2 hpc-train train jobs/benchmark.yaml
data_dir: data
run_dir: runs/benchmark
time_budget: 00:05:00
mirror: y
