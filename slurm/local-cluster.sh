#!/usr/bin/env bash
# A real one-node Slurm on loopback, run from a scratch folder, for trying and testing job scripts.
#
#   eval "$(slurm/local-cluster.sh start)"     # points this shell at it
#   slurm/local-cluster.sh stop
#   slurm/local-cluster.sh install             # Debian's packages; needs root
#
# LOCAL_CLUSTER_DIR names the folder. LOCAL_CLUSTER_CPUS sets the node's size.
# To imitate a site: LOCAL_CLUSTER_NAME names the cluster, LOCAL_CLUSTER_GPUS gives the node that
# many pretend GPUs, and LOCAL_CLUSTER_SETTINGS holds more lines for slurm.conf.
set -euo pipefail
PATH=$PATH:/usr/sbin
packages="slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge"
folder=${LOCAL_CLUSTER_DIR:-${TMPDIR:-/tmp}/hpc_train-slurm-$EUID}
export SLURM_CONF=$folder/slurm.conf

fail() { echo "local-cluster.sh: $*" >&2; exit 2; }

installed() { for tool in slurmctld slurmd sbatch munged; do command -v $tool >/dev/null || return 1; done; }

# The process id in a daemon's file, if that process is still this cluster's daemon.
pid_of() {
    local pid
    pid=$(cat "$folder/$1.pid" 2>/dev/null) || return 1
    tr '\0' ' ' <"/proc/$pid/cmdline" 2>/dev/null | grep -qF "$folder" && echo "$pid"
}

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

write_configuration() {
    local user host gpus=${LOCAL_CLUSTER_GPUS:-0} gres= number
    user=$(id -un) host=$(hostname -s)
    if ((gpus)); then
        # Slurm only checks that a GPU's device file exists.
        gres=" Gres=gpu:$gpus"
        for ((number = 0; number < gpus; number++)); do
            ln -s /dev/null "$folder/gpu$number"
            echo "Name=gpu File=$folder/gpu$number" >>"$folder/gres.conf"
        done
    fi
    cat >"$SLURM_CONF" <<CONF
ClusterName=${LOCAL_CLUSTER_NAME:-local}
${gres:+GresTypes=gpu}
${LOCAL_CLUSTER_SETTINGS:-}
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$user
SlurmdUser=$user
# A requeued job waits for its credential to expire, by default 120 s.
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
# A PMIx step fails if its folder here exists. Its name has the job's number, which clusters share.
TmpFS=$folder/tmp
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
# Jobs in "urgent" pre-empt the others: requeueing those in "main", cancelling those in "scavenger".
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$host NodeAddr=127.0.0.1 CPUs=${LOCAL_CLUSTER_CPUS:-$(nproc --all)} RealMemory=$(awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo)$gres
PartitionName=DEFAULT Nodes=ALL State=UP
PartitionName=main Default=YES PriorityTier=1
PartitionName=scavenger PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent PriorityTier=2 PreemptMode=OFF
CONF
}

start() {
    installed || fail "Slurm is not installed. Run: sudo apt-get install $packages"
    [[ $folder =~ ^/[[:alnum:]_./-]+$ ]] || fail "LOCAL_CLUSTER_DIR must be a plain absolute path."
    if ! pid_of slurmctld >/dev/null || ! pid_of slurmd >/dev/null; then
        stop
        [[ ! -e $folder || -z $(ls -A "$folder") ]] || fail "$folder holds other files."
        mkdir -p "$folder"/{state,spool,tmp}
        write_configuration
        (umask 077 && head -c 1024 /dev/urandom >"$folder/munge.key")
        {
            munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
                --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" \
                --seed-file="$folder/munged.seed"
            slurmctld -f "$SLURM_CONF"
            slurmd -f "$SLURM_CONF"
        } </dev/null >"$folder/start.log" 2>&1 || fail "a daemon did not start; see $folder/start.log"
        for _ in {1..60}; do
            [[ $(sinfo -h -p main -o %t 2>/dev/null) == idle ]] && break
            sleep 0.5
        done
        [[ $(sinfo -h -p main -o %t) == idle ]] || fail "the node did not come up; see $folder/*.log"
    fi
    echo "export SLURM_CONF=$SLURM_CONF LOCAL_CLUSTER_DIR=$folder"
    ((EUID)) || echo "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
}

stop() {
    [[ -f $folder/munge.key ]] && grep -qsxF "StateSaveLocation=$folder/state" "$SLURM_CONF" || return 0
    if pid_of slurmctld >/dev/null; then
        unset SLURM_CLUSTERS  # It would send the next two commands to another cluster.
        scancel --user="$(id -un)" || true
        for _ in {1..80}; do
            [[ -z $(squeue -h) ]] && break
            sleep 0.5
        done
    fi
    local daemon pid
    for daemon in slurmd slurmctld munged; do
        pid=$(pid_of $daemon) || continue
        kill "$pid"
        for _ in {1..100}; do
            pid_of $daemon >/dev/null || break
            sleep 0.1
        done
    done
    rm -rf "$folder"
}

case ${1:-} in
start) start ;;
stop) stop ;;
install)
    installed && exit 0
    ((EUID == 0)) && command -v apt-get >/dev/null || fail "run: sudo apt-get install $packages"
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y $packages
    ;;
*) fail "usage: local-cluster.sh start|stop|install" ;;
esac
