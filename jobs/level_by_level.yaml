# Each level alone on top of the coarser ones, then all, the coarser at lower rates.
data_dir: data
run_dir: runs/level_by_level
stages:
  - {blocks: level0, depth: 1, n_epochs: 15}
  - {blocks: level1, depth: 2, n_epochs: 3}
  - {blocks: level2, n_epochs: 3}
  - {lr: 0.001, lr_decay: 0.7, n_epochs: 10}
