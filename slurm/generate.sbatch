#!/bin/bash
# Simulate a data set. If time runs out, submit it again: finished shots are kept.
#   sbatch slurm/generate.sbatch DATA_DIR --train 512 --val 64 --test 64
#SBATCH --job-name=hpc-generate
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=00:30:00

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" hpc-train generate "$@"
