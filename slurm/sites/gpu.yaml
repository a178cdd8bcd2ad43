# A GPU cluster that forbids requeueing. There is one rank for each GPU unless a job sets ntasks.
modules: [gcc, cuda, openmpi]
environment:
  NCCL_DEBUG: WARN
launcher: srun
defaults:
  partition: gpu
  time: 12:00:00
  gpus_per_node: 4
  cpus_per_task: 8
  requeue: false
  extra_flags: [--exclusive]
