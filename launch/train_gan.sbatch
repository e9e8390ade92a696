#!/bin/bash
#SBATCH --job-name=megastyle
#SBATCH --requeue
#SBATCH --signal=USR1@300
#SBATCH --open-mode=append
#
# Submit from an environment in which `megastyle` runs, with the resources before the script's name:
#
#   sbatch --nodes=4 --gpus-per-node=8 --cpus-per-gpu=4 --time=4:00:00 launch/train_gan.sbatch RECIPE ...
#
# srun starts a rank for each GPU. Five minutes before the time limit, and on USR1 or TERM, the ranks save and the job
# requeues itself. See docs/slurm.md.
exec megastyle train "$@" --srun
