# torch.compile, which needs a C++ compiler. On a GPU, add cuda_graphs: true and precision: fp16.
data_dir: data
run_dir: runs/compiled
compile: true
