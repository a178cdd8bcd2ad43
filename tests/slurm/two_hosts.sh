# Submits job.yaml to a Slurm of two hosts, each with its own network, name and local disk.
# Run it in new network, host name, mount and process namespaces: all of it ends with them.
set -eu
PATH=$PATH:/usr/sbin
scratch=/run/two_hosts
mount -t tmpfs tmpfs /run
mkdir -p $scratch/{state,disk}
export SLURM_CONF=$scratch/slurm.conf NODE_DISK=$scratch/disk

printf '127.0.0.1 localhost\n10.0.0.1 hosta\n10.0.0.2 hostb\n' >$scratch/hosts
mount --bind $scratch/hosts /etc/hosts
cat >"$SLURM_CONF" <<CONF
ClusterName=two
SlurmctldHost=hosta
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/disk/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/disk/slurmd.pid
TmpFS=$scratch/disk
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=hosta,hostb CPUs=1
PartitionName=main Nodes=ALL Default=YES
CONF
(umask 077 && head -c 1024 /dev/urandom >$scratch/munge.key)
munged --force --key-file=$scratch/munge.key --socket=$scratch/munge.socket \
    --pid-file=$scratch/munged.pid --log-file=$scratch/munged.log --seed-file=$scratch/munged.seed

unshare --net --uts --mount sleep infinity &
other=$!
until [[ $(readlink /proc/$other/ns/net) != $(readlink /proc/self/ns/net) ]]; do sleep 0.1; done
ip link add eth0 type veth peer name eth0 netns $other
boot='hostname $0 && ip link set lo up && ip address add $1/24 dev eth0 && ip link set eth0 up &&
    mount -t tmpfs tmpfs $NODE_DISK && mount -t tmpfs tmpfs /dev/shm && slurmd'
nsenter --target $other --net --uts --mount sh -c "$boot" hostb 10.0.0.2
sh -c "$boot" hosta 10.0.0.1
slurmctld

hpc-train submit job.yaml --wait
HPC_TRAIN_BACKEND=torch hpc-train submit job.yaml --run_dir fallback --wait
