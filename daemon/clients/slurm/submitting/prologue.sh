#!/bin/bash -p
# Sets the variables that are known only on the node, and runs the batch script that follows.
# With -p, bash passes on BASH_ENV and exported functions without running them.

# Prints the cores on each node, divided by $1 or else replaced by $2, in the form 4(x2),3.
allotd_per_node() {
    local cores count last= times=0 text=
    for cores in ${ALLOTD_NODES_CPUS//,/ } 0; do
        count=$((cores ? ${2:-cores / $1} : 0))
        if [[ $count != "$last" && $last ]]; then
            text+=,$last
            ((times > 1)) && text+="(x$times)"
            times=0
        fi
        last=$count times=$((times + 1))
    done
    echo "${text#,}"
}

# Adds what a login sets, as `su -` finds it. What the job exports comes first.
allotd_log_in() {
    local shell pair exported=" $(compgen -e | command -p tr '\n' ' ')"
    shell=$(command -p getent passwd "$UID") shell=${shell##*:}
    command -p grep -qsxF -- "$shell" /etc/shells || shell=/bin/bash
    command -p timeout 120 env -i HOME="$HOME" USER="$USER" LOGNAME="$LOGNAME" SHELL="$shell" \
        PATH=/usr/local/bin:/usr/bin:/bin /bin/bash -c 'exec -l "$SHELL" -c "/usr/bin/env -0 >&3"' \
        </dev/null &>/dev/null 3>"$1" || echo "slurmstepd: error: the login environment is not whole" >&2
    while IFS= read -rd '' pair; do
        case ${pair%%=*} in
        PATH) [[ $ALLOTD_SLURM_LOGIN == all ]] || PATH=$ALLOTD_SLURM_LOGIN:${pair#*=} ;;
        BASH_FUNC_*) command -p printenv "${pair%%=*}" >/dev/null || ALLOTD_FUNCTIONS+=("$pair") ;;
        _ | SHLVL | OLDPWD | *[^A-Za-z0-9_]*) ;;
        *) [[ $exported == *" ${pair%%=*} "* ]] || ALLOTD_VARIABLES+=("$pair") ;;
        esac
    done <"$1"
}

if [[ $ALLOTD_SLURM_LOGIN ]]; then
    allotd_log_in "${0%/*}/login"
    ((${#ALLOTD_VARIABLES[@]})) && export "${ALLOTD_VARIABLES[@]}" 2>/dev/null
fi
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
if [[ $ALLOTD_GPUS ]]; then
    ALLOTD_COMMAS=${ALLOTD_GPUS//[^,]/}
    export SLURM_JOB_GPUS=$ALLOTD_GPUS SLURM_GPUS_ON_NODE=$((${#ALLOTD_COMMAS} + 1))
fi
unset $ALLOTD_SLURM_UNSET
ALLOTD_NODES_CPUS=${ALLOTD_NODES_CPUS:-$SLURM_CPUS_ON_NODE} ALLOTD_COMMAS=${ALLOTD_NODES_CPUS//[^,]/}
export SLURM_NNODES=$((${#ALLOTD_COMMAS} + 1)) SLURM_JOB_CPUS_PER_NODE=$(allotd_per_node 1)
export SLURM_JOB_NUM_NODES=$SLURM_NNODES
if [[ $SLURM_NTASKS_PER_NODE && ! $SLURM_NTASKS ]]; then
    export SLURM_NTASKS=$((SLURM_NNODES * SLURM_NTASKS_PER_NODE))
    export SLURM_NPROCS=$SLURM_NTASKS
fi
: "${SLURM_TASKS_PER_NODE:=$(allotd_per_node "${SLURM_CPUS_PER_TASK:-1}" $SLURM_NTASKS_PER_NODE)}"
export SLURM_TASKS_PER_NODE

exec <"$ALLOTD_SLURM_INPUT" || exit
command -p sed '1,/^exec .*slurm_script" "$@"$/d' "$0" >"${0%/*}/slurm_script" || exit
command -p chmod u+x "${0%/*}/slurm_script"
umask "$ALLOTD_SLURM_UMASK"
for ALLOTD_LIMIT in $ALLOTD_SLURM_LIMITS; do
    ulimit -S "-${ALLOTD_LIMIT%=*}" "${ALLOTD_LIMIT#*=}" 2>/dev/null || ulimit -S "-${ALLOTD_LIMIT%=*}" hard
done
((${#ALLOTD_FUNCTIONS[@]})) && ALLOTD_FUNCTIONS=(/usr/bin/env "${ALLOTD_FUNCTIONS[@]}")
exec "${ALLOTD_FUNCTIONS[@]}" "${0%/*}/slurm_script" "$@"
