# A batch of 16 a rank in passes of 4, in bfloat16, with SGD and a rate that drops twice.
data_dir: data
run_dir: runs/large_batch
n_epochs: 60
grad_accum: 4
precision: bf16
optimizer: sgd
optimizer_args: {momentum: 0.95, nesterov: true}
scheduler: multistep
scheduler_args: {milestones: [40, 55], gamma: 0.2}
