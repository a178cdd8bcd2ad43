"""Running through Slurm: job scripts, submission, requeueing, status and stop."""
