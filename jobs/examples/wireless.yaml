# A task that is not flow. Run it from the repository's root, so that the module is found.
task: jobs.examples.wireless:PowerAllocation
task_args: {kind: graph, blocks: 3, labels: 0}    # Also kind: mlp, shared: true, labels: 128.
hooks: [jobs.examples.wireless:Verdict]
run_dir: runs/wireless
stages: grow
n_epochs: 24
batch_size: 64
lr: 0.005
weight_decay: 0
