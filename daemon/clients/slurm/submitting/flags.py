"""The options that sbatch, salloc and srun share."""

from allotd.events.slurm.options import flags

JOB_FLAGS = flags(
    """A,account= b,begin= D,workdir,chdir= M,cluster,clusters= comment= C,constraint= cpus-per-gpu=
    c,cpus-per-task= d,dependency= m,distribution= x,exclude= exclusive? gpu-bind= G,gpus=
    gpus-per-node= gpus-per-task= gres= H,hold J,job-name= mem= mem-per-cpu= mem-per-gpu= mincpus=
    nice? F,nodefile= w,nodelist= N,nodes= n,ntasks= ntasks-per-gpu= tasks-per-node,ntasks-per-node=
    mail-type= O,overcommit p,partition= priority= propagate? q,qos= Q,quiet signal= t,time= tmp=
    wckey=""",
    # These tune where a job's CPUs are, or what else is recorded of it.
    ignored="""acctg-freq= contiguous S,core-spec= cores-per-socket= cpu-freq= delay-boot= extra=
    B,extra-node-info= gpu-freq= gres-flags= hint= mail-user= mcs-label= mem-bind=
    network= ntasks-per-core= ntasks-per-socket= s,share,oversubscribe power= prefer= profile=
    sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min=
    use-min-nodes wait-all-nodes=""",
    refused="""bb= bbf= cluster-constraint= container= container-id= container-image= deadline= gid=
    gpus-per-socket= L,licenses= k,no-kill? reboot reservation= segment= tres-bind= tres-per-task=
    uid= x11?""",
)

_VARIABLES = """account clusters constraint cpus-per-gpu distribution exclusive export gpu-bind gpus
    gpus-per-node gpus-per-task gres job-name mem-per-cpu mem-per-gpu no-requeue open-mode
    overcommit partition qos requeue reservation signal wait wckey"""
_NAMED_OTHERWISE = {"TIMELIMIT": "time", "MEM_PER_NODE": "mem", "ARRAY_INX": "array"}
_NAMED_OTHERWISE |= {"OUTPUT": "output", "ERROR": "error", "INPUT": "input"}


def variables_of(prefix: str) -> dict[str, str]:
    """The option that each variable, such as SBATCH_PARTITION, stands for."""
    alike = {option.upper().replace("-", "_"): option for option in _VARIABLES.split()}
    return {f"{prefix}_{name}": option for name, option in (alike | _NAMED_OTHERWISE).items()}
