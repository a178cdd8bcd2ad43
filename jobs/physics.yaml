# The labels of 32 flows; the other shots give their geometry alone, and train on the equations.
data_dir: data
run_dir: runs/physics
targets: u,v,p
max_labelled: 32
losses: {rel_l2: 1, continuity: 0.1, momentum: 0.1, wall: 0.1}
