#!/bin/bash
# Train, and queue this job again until the run has finished. Activate the environment first.
#   sbatch slurm/train.sbatch RUN_DIR [JOB.yaml] [training options]
#SBATCH --job-name=hpc-train
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

run=${1:?give the run folder}
shift

# After `sbatch --export=NONE`, the job lacks your shell's environment, and srun would keep the
# job's own from the ranks. Activate your environment here, unless you submit from the checkout.
export SLURM_EXPORT_ENV=ALL SRUN_EXPORT_ENV=ALL
command -v hpc-train >/dev/null || source slurm/environment.sh
if ! command -v hpc-train >/dev/null; then
    echo "hpc-train is not on the job's PATH. Activate it, and use sbatch --export=ALL." >&2
    exit 2
fi
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# The ranks know the job's end time and stop before it, so no --signal is needed. The traps keep
# this shell alive through a pre-emption, and hand the signal to the ranks in a file.
mkdir -p "$run/slurm"
export HPC_TRAIN_MAILBOX=$run/slurm/train-$SLURM_JOB_ID
rm -f "$HPC_TRAIN_MAILBOX".{stop,refused}
trap 'echo SIGTERM >"$HPC_TRAIN_MAILBOX.stop"' TERM
trap 'echo SIGUSR1 >"$HPC_TRAIN_MAILBOX.stop"' USR1

# This is srun, with the MPI plugin that works here, and a node's GPUs visible to all of its ranks.
hpc-train srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" -- \
    hpc-train train "$@" --run_dir "$run" &
launcher=$!
while kill -0 $launcher 2>/dev/null; do wait $launcher; done
wait $launcher

# Where requeueing is forbidden, it submits this script again, with the arguments after `--`.
hpc-train requeue "$run" --status $? -- "$run" "$@"
