# A second-order optimiser, with a rate that halves when validation stalls.
data_dir: data
run_dir: runs/adahessian
optimizer: adahessian
scheduler: plateau
