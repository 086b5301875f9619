#!/bin/bash
# A real Slurm (Debian 12's 22.05.8) on one machine: munged, MariaDB, slurmdbd, slurmctld, 3 slurmd.
# Needs root, `ip` and `apt-get update`. Nothing is installed: the .debs are unpacked under DIR/root.
# All of it runs in a network namespace that has only loopback, so use the wrappers:
#   export PATH=DIR/slurm/bin:$PATH; sinfo; sbatch ...; sacct ...
set -euo pipefail
BASE=$(realpath -m "${1:?usage: slurm-up.sh DIR [--unpack-only]}"); R=$BASE/root; S=$BASE/slurm
[ -e "$S/pids" ] && { echo "already up; run slurm-down.sh" >&2; exit 1; }
if [ ! -x "$R/usr/sbin/slurmctld-wlm" ]; then
  mkdir -p "$BASE/debs" "$R"; cd "$BASE/debs"
  want="slurmctld slurmd slurm-client slurmdbd slurm-wlm-mysql-plugin slurm-wlm-basic-plugins
        munge libmunge2 mariadb-server-core mariadb-server mariadb-client-core"
  apt-get download $want $(apt-get install -s --no-install-recommends $want | awk '/^Inst/{print $2}')
  for deb in *.deb; do dpkg -x "$deb" "$R"; done
fi
[ "${2:-}" = --unpack-only ] && exit
# Slurm goes by its program's name, and crashes under the one that Debian's files have.
for p in slurmctld slurmd slurmstepd; do ln -sf $p-wlm "$R/usr/sbin/$p"; done
LIB=$R/usr/lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH=$LIB:$LIB/slurm-wlm SLURM_CONF=$S/slurm.conf
rm -rf "$S"; mkdir -p "$S"/{bin,state,log,dev,db,munge,spool/{g1,g2,c1}}; cd "$S"
await() { local end=$((SECONDS + 40)); while ((SECONDS < end)); do timeout 5 "$@" >/dev/null 2>&1 && return; sleep 0.5; done; echo "timed out: $*" >&2; exit 1; }

# Slurm resolves with AI_ADDRCONFIG, which fails if 127.0.0.1 is the only address. Hence 127.0.0.2.
network='hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo'
setsid unshare --net --uts sh -c "$network && touch ready && exec sleep infinity" </dev/null >log/holder 2>&1 &
NS=$!; echo $NS > pids; await test -e ready
start() { local name=$1; shift; setsid nsenter -t $NS -n -u "$@" </dev/null >"log/$name" 2>&1 & echo $! >> pids; }
for c in salloc sacct sacctmgr sbatch scancel scontrol sinfo squeue srun sshare sstat; do
  printf '#!/bin/bash\nexport LD_LIBRARY_PATH=%s SLURM_CONF=%s\nexec nsenter -t %s -n -u %s "$@"\n' \
    "$LD_LIBRARY_PATH" "$SLURM_CONF" $NS "$R/usr/bin/$c" > bin/$c; chmod +x bin/$c
done

for i in 0 1 2 3; do mknod dev/gpu$i c 1 3; done  # stand-ins for GPUs: they are /dev/null
cat > gres.conf <<END
NodeName=g[1-2] Name=gpu Type=a100 File=$S/dev/gpu[0-3]
END
cat > slurm.conf <<END
ClusterName=peer
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=7610
SlurmUser=root
PluginDir=$LIB/slurm-wlm
PlugStackConfig=$S/plugstack.conf
StateSaveLocation=$S/state
SlurmdSpoolDir=$S/spool/%n
SlurmctldPidFile=$S/slurmctld.pid
SlurmdPidFile=$S/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmi2
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
AccountingStoreFlags=job_comment,job_script
PropagateResourceLimitsExcept=MEMLOCK
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
DefMemPerCPU=1024
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
AuthInfo=socket=$S/munge/socket,cred_expire=5
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=7611
AccountingStoragePass=$S/munge/socket
AccountingStorageTRES=gres/gpu,gres/gpu:a100
NodeName=g[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7612-7613] Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=128000 Gres=gpu:a100:4 Features=ib,nvlink
NodeName=c1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7614 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=32000
PartitionName=all Nodes=ALL Default=YES MaxTime=2-00:00:00
PartitionName=gpu Nodes=g[1-2] MaxTime=INFINITE
END
(umask 077; cat > slurmdbd.conf <<END
AuthType=auth/munge
AuthInfo=socket=$S/munge/socket
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=7611
SlurmUser=root
PluginDir=$LIB/slurm-wlm
PidFile=$S/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=7615
StorageUser=root
END
head -c 1024 /dev/urandom > munge/key)

start munged "$R/usr/sbin/munged" -F --force --socket="$S/munge/socket" --key-file="$S/munge/key" \
  --pid-file="$S/munge/pid" --seed-file="$S/munge/seed"
start mariadbd "$R/usr/sbin/mariadbd" --no-defaults --user=root --basedir="$R/usr" --datadir="$S/db" \
  --socket="$S/db/socket" --bind-address=127.0.0.1 --port=7615 --skip-grant-tables --innodb-flush-log-at-trx-commit=0
await test -S db/socket; await test -S munge/socket
# --skip-grant-tables needs no system tables, except the one that holds slurmdbd's procedures.
{ echo 'create database mysql; use mysql;'; cat "$R/usr/share/mysql/mysql_system_tables.sql"; } |
  "$R/usr/bin/mariadb" --no-defaults --force -S db/socket >log/system-tables 2>&1 || true
start slurmdbd "$R/usr/sbin/slurmdbd" -D
await bin/sacctmgr -n list cluster
start slurmctld "$R/usr/sbin/slurmctld" -D
for n in g1 g2 c1; do start slurmd-$n "$R/usr/sbin/slurmd" -D -N $n -d "$R/usr/sbin/slurmstepd"; done
await sh -c "[ \$(bin/sinfo -h -N -p all -t idle | wc -l) = 3 ]"
bin/sinfo
