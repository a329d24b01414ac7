#!/usr/bin/env bash
# A disposable one-node SLURM with accounting, for the tests. Needs root and the Debian packages
# that .ci/run lists.
#
#   slurm.sh DIR    serves until its standard input closes, with all its state in DIR
#
# It prints "ready" when jobs can run. Put DIR/bin first on PATH to talk to it. Everything runs in
# a network namespace that has loopback alone, since srun and torch listen on every address.
set -euo pipefail

dir=$(realpath "$1")
if [[ ${2:-} != isolated ]]; then
    exec unshare --net "$0" "$dir" isolated
fi
export PATH=/usr/sbin:/usr/bin:/sbin:/bin SLURM_CONF=$dir/slurm.conf
node=$(hostname -s)
daemons=()

serve() {
    "$@" </dev/null &>"$dir/$1.log" &
    daemons=("$!" "${daemons[@]}")
}

await() {
    for _ in {1..600}; do
        "$@" &>/dev/null && return
        sleep 0.2
    done
    echo "gave up on: $* (logs are in $dir)" >&2
    return 1
}

no_jobs() { [[ -z $(squeue --noheader) ]]; }
node_is_idle() { [[ $(sinfo --noheader --partition main --format %t) == idle ]]; }

shut_down() {
    set +e
    timeout 10 scancel --user root && await no_jobs
    for pid in "${daemons[@]}"; do
        kill "$pid"
        timeout 15 tail --pid "$pid" --sleep-interval 0.1 -f /dev/null || kill -9 "$pid"
    done
}
trap shut_down EXIT

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # getaddrinfo offers no IPv4 while 127.0.0.1 is the only address

mkdir -p "$dir"/{bin,state,spool}
for gpu in 0 1; do
    mknod "$dir/gpu$gpu" c 1 3  # SLURM wants a device file, and /dev/null's numbers will do
done
echo "Name=gpu File=$dir/gpu[0-1]" >"$dir/gres.conf"

cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmUser=root
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
MailProg=/bin/true

# A requeued job may not start again until its credential has expired.
AuthInfo=socket=$dir/munge.socket,cred_expire=10
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$dir/munge.socket

# No cgroups, and more hardware than there is.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2 Features=test

SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
KillWait=30
PartitionName=main Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF

install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<CONF
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
PidFile=$dir/slurmdbd.pid
DbdHost=localhost
DbdAddr=127.0.0.1
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
CONF

for client in sacct sbatch scancel scontrol sinfo squeue srun; do
    install /dev/stdin "$dir/bin/$client" <<CLIENT
#!/bin/sh
exec nsenter --net --target $$ env SLURM_CONF=$SLURM_CONF /usr/bin/$client "\$@"
CLIENT
done

head -c 256 /dev/urandom | install -m 600 /dev/stdin "$dir/munge.key"
serve munged --foreground --force --socket "$dir/munge.socket" --key-file "$dir/munge.key" \
    --pid-file "$dir/munged.pid" --seed-file "$dir/munge.seed"
database=(--no-defaults --user=root "--datadir=$dir/database")
mariadb-install-db "${database[@]}" --auth-root-authentication-method=normal &>"$dir/install.log"
serve mariadbd "${database[@]}" --bind-address=127.0.0.1 "--socket=$dir/database.socket"
await munge --no-input --socket "$dir/munge.socket"
await mariadb-admin --no-defaults "--socket=$dir/database.socket" ping
serve slurmdbd -D
await sacctmgr --noheader list cluster
serve slurmctld -D
await scontrol ping
serve slurmd -D -N "$node"
await node_is_idle

echo ready
cat >/dev/null
