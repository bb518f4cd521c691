#!/usr/bin/env bash
# A one-node Slurm with a munge of its own (Debian: slurm-wlm, munge, iproute2). Slurm's programs listen on every
# address, so all of it lives in a network namespace that has only loopback. Run commands in it with FOLDER/enter:
#   slurm.sh start /tmp/bed && /tmp/bed/enter evalframe run experiment.toml --cluster /tmp/bed/cluster.toml
source "$(dirname "$0")/common.sh"

is_idle() { [[ $("$state/enter" sinfo --noheader --partition=main --format=%t) == idle ]]; }

start() {
  mkdir "$state/controller" "$state/node"
  mungekey --create --keyfile="$state/munge.key"
  daemon munged unshare --net munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
    --pid-file="$state/munged.pid" --seed-file="$state/munge.seed"
  await munged munge --no-input --socket="$state/munge.socket"

  cat >"$state/enter" <<END
#!/bin/sh
SLURM_CONF=$state/slurm.conf exec nsenter --net --target $(<"$state/munged.pid") "\$@"
END
  chmod +x "$state/enter"
  "$state/enter" ip link set lo up
  "$state/enter" ip address add 127.0.0.2/8 dev lo  # or glibc resolves no name for Slurm, not even localhost

  # The node claims more than the machine has, so that several jobs run at once anywhere.
  cat >"$state/slurm.conf" <<END
ClusterName=testbed
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=10
NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=16 RealMemory=128000
PartitionName=main Nodes=node Default=YES
PartitionName=gpu Nodes=node
PartitionName=short Nodes=node MaxTime=1
PartitionName=stopped Nodes=node State=DOWN
END
  daemon slurmctld "$state/enter" slurmctld -D
  await slurmctld "$state/enter" sinfo
  daemon slurmd "$state/enter" slurmd -D -N node
  await slurmd is_idle

  printf 'kind = "slurm"\nworkers = 2\nmemory = "2GB"\ninterface = "lo"\n' >"$state/cluster.toml"
}

stop() {
  if is_running munged && is_running slurmctld; then
    "$state/enter" scancel --user=root || true
    for _ in {1..150}; do [[ $("$state/enter" squeue --all --noheader) ]] || break; sleep 0.1; done
  fi
  end slurmd
  end slurmctld
  end munged
}

run munged mungekey slurmctld slurmd sbatch unshare nsenter ip
