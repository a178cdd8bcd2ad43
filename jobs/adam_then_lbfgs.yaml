# Four fifths of the time for AdamW, and the rest for L-BFGS.
data_dir: data
run_dir: runs/adam_then_lbfgs
time_budget: 00:05:00
stages:
  - {optimizer: adamw, share: 4}
  - {optimizer: lbfgs}
