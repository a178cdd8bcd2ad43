#!/bin/bash
# Simulate a data set. If time runs out, submit it again: finished shots are kept.
#   sbatch slurm/generate.sbatch DATA_DIR --train 512 --val 64 --test 64
#SBATCH --job-name=hpc-generate
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=00:30:00

# After `sbatch --export=NONE`, the job lacks your shell's environment, and srun would keep the
# job's own from the ranks. Activate your environment here, unless you submit from the checkout.
export SLURM_EXPORT_ENV=ALL SRUN_EXPORT_ENV=ALL
command -v hpc-train >/dev/null || source slurm/environment.sh
if ! command -v hpc-train >/dev/null; then
    echo "hpc-train is not on the job's PATH. Activate it, and use sbatch --export=ALL." >&2
    exit 2
fi
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# This is srun, with the MPI plugin that works here, and a node's GPUs visible to all of its ranks.
hpc-train srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" -- \
    hpc-train generate "$@"
