# Learn the pressure beside the velocity, from a set that `generate` made.
data_dir: data
run_dir: runs/pressure
targets: u,v,p
n_epochs: 40
