# The published AMR-Net: its sizes, and its training defaults. It has 46 million weights.
data_dir: data
run_dir: runs/paper
preset: paper
