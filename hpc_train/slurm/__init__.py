"""Running through Slurm: job scripts, submission, requeueing, and how a run stands."""
