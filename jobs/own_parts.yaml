# A network, a monitor and a hook of your own. Run it from the repository's root.
data_dir: data
run_dir: runs/own_parts
model_name: jobs.examples.parts:Dilated
model_args: {width: 16}
monitors: [jobs.examples.parts:WeightNorm]
hooks:
  - {name: jobs.examples.parts:StopBelow, loss: 0.02}
