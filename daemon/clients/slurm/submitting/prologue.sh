#!/bin/bash -p
# Sets the variables that are known only on the node, and runs the batch script that follows.
# With -p, bash passes on BASH_ENV and exported functions without running them.
export SLURM_JOB_ID=$ALLOTD_TASK_NUMBER SLURM_JOBID=$ALLOTD_TASK_NUMBER SLURM_TASK_PID=$$
export SLURM_JOB_NODELIST=${ALLOTD_HOSTLIST:-$ALLOTD_NODE} SLURMD_NODENAME=$ALLOTD_NODE
export SLURM_NODELIST=$SLURM_JOB_NODELIST SLURM_CPUS_ON_NODE=${ALLOTD_CPUS%.*} HOSTNAME
export SLURM_JOB_USER=$(command -p id -un) SLURM_JOB_UID=$UID SLURM_JOB_GID=${GROUPS[0]}
export ALLOTD_SLURM_STEPS=${0%/*}/steps
((ALLOTD_RESTARTS)) && export SLURM_RESTART_COUNT=$ALLOTD_RESTARTS
if [[ $SLURM_ARRAY_TASK_COUNT ]]; then
    export SLURM_ARRAY_JOB_ID=$((ALLOTD_JOB_NUMBER - ${ALLOTD_SLURM_POSITION:-0}))
    export SLURM_ARRAY_TASK_ID=${ALLOTD_SLURM_INDEX:-$ALLOTD_TASK_INDEX}
fi
if [[ $CUDA_VISIBLE_DEVICES ]]; then
    ALLOTD_SLURM_COMMAS=${CUDA_VISIBLE_DEVICES//[^,]/}
    export SLURM_JOB_GPUS=$CUDA_VISIBLE_DEVICES SLURM_GPUS_ON_NODE=$((${#ALLOTD_SLURM_COMMAS} + 1))
fi
# An exclusive job's other nodes are taken to be like this one.
((SLURM_NNODES > 1)) && ALLOTD_SLURM_TIMES="(x$SLURM_NNODES)"
export SLURM_JOB_CPUS_PER_NODE=${SLURM_JOB_CPUS_PER_NODE:-$SLURM_CPUS_ON_NODE$ALLOTD_SLURM_TIMES}
ALLOTD_SLURM_SLOTS=$((SLURM_CPUS_ON_NODE / ALLOTD_SLURM_TASK_CPUS))$ALLOTD_SLURM_TIMES
export SLURM_TASKS_PER_NODE=${SLURM_TASKS_PER_NODE:-$ALLOTD_SLURM_SLOTS}

umask "$ALLOTD_SLURM_UMASK"
exec <"$ALLOTD_SLURM_INPUT" || exit
command -p tail -n "+$((LINENO + 3))" "$0" >"${0%/*}/slurm_script" || exit
command -p chmod u+x "${0%/*}/slurm_script"
exec "${0%/*}/slurm_script" "$@"
