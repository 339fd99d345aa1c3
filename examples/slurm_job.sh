#!/bin/bash
# Train on two nodes, and go on after a pre-emption or the time limit. The arguments are those of `drnn tree train`:
#
#     sbatch examples/slurm_job.sh train.txt --dev dev.txt --batch 1024 --precision bfloat16 --out model
#
# Submit it where `drnn` is on the path. Keep the data and the model on a file system that all nodes share.

# JAX gives each task the GPU that its local rank names, so a node needs as many tasks as GPUs.
#SBATCH --nodes=2 --ntasks-per-node=4 --gres=gpu:4 --cpus-per-task=4

# Three minutes before the limit, Slurm sends SIGTERM to the tasks, but not to this script.
#SBATCH --time=4:00:00 --signal=TERM@180

# Slurm may start this script again after a pre-emption or a node's failure. The same command then resumes the run.
#SBATCH --requeue --open-mode=append

# On SIGTERM, the tasks stop at the same step and one of them saves. It must not be killed when the others exit.
srun --kill-on-bad-exit=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" drnn tree train "$@"
status=$?

# 143 is the status after SIGTERM. `Incomplete` keeps a job that was cancelled meanwhile from coming back.
if [ "$status" = 143 ]; then
  scontrol requeue Incomplete "$SLURM_JOB_ID"
fi
exit "$status"
