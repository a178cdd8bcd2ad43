#!/bin/bash
# Score a trained run.
#   sbatch slurm/infer.sbatch RUN_DIR [--splits test] [--out_dir DIR]
#SBATCH --job-name=hpc-infer
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=00:30:00

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" hpc-train infer "$@"
