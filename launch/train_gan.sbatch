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
# Five minutes before the time limit, and on USR1 or TERM, the ranks save and the job requeues itself.
set -u

ranks=()
if [[ -z ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} && -n ${SLURM_GPUS_ON_NODE:-} ]]; then
    ranks=(--ntasks-per-node="$SLURM_GPUS_ON_NODE")
fi
if [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then  # In some releases srun does not inherit it.
    ranks+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
fi
srun --kill-on-bad-exit=1 "${ranks[@]}" megastyle train "$@" --requeue &
step=$!

# Some signals reach this script alone. Pass them on as USR1, since srun answers TERM by killing its tasks.
trap 'kill -USR1 "$step" 2>/dev/null' USR1 TERM
while kill -0 "$step" 2>/dev/null; do
    wait "$step"
done
wait "$step"
