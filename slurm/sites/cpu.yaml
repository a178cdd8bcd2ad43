# A CPU cluster. Copy it, put in your site's names, and pass it with --site or HPC_TRAIN_SITE.
modules: [gcc, openmpi]
launcher: srun
defaults:
  partition: compute
  time: 04:00:00
  ntasks: 8
  cpus_per_task: 4
