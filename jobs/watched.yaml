# All that can watch a run, apart from MLflow. TensorBoard needs its extra.
data_dir: data
run_dir: runs/watched
validate_every: 200 steps
metrics: all
monitors:
  - mass_flux
  - {name: gradient_norm, every: 10 steps}
  - {name: probe, x: 0.7, y: 0.5, label: wake}
inferencer: data/test
inferencer_every: 10 epochs
figures_every: 5 epochs
curves_every: 20 s
histograms_every: 5 epochs
profile: 2:6
