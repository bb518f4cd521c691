#!/usr/bin/env bash
# Three network namespaces on one bridge, with no route elsewhere: one for the driver, and two hosts that each run
# ssh.sh (Debian: iproute2, openssh-server). Run commands in the driver's with FOLDER/enter:
#   namespaces.sh start /tmp/bed && /tmp/bed/enter evalframe run experiment.toml --cluster /tmp/bed/cluster.toml
source "$(dirname "$0")/common.sh"
ssh_bed=$(realpath "$(dirname "$0")/ssh.sh")

pid_of() { cut -d' ' -f1 "$state/$1.process"; }
inside() { nsenter --net --target "$(pid_of "$1")" "${@:2}"; }

# A namespace lasts as long as a process is in it, so none has a name in the system's list.
namespace() {
  daemon "$1" unshare --net sh -c 'ip link set lo up && touch "$1" && exec sleep infinity' sh "$state/$1.ready"
  await "$1" test -e "$state/$1.ready"
}

start() {
  namespace driver
  inside driver ip link add fabric up type bridge
  inside driver ip address add 10.213.0.254/24 dev fabric
  for number in 1 2; do
    namespace "host$number"
    inside driver ip link add "port$number" up master fabric type veth peer name uplink netns "$(pid_of "host$number")"
    inside "host$number" ip address add "10.213.0.$number/24" dev uplink
    inside "host$number" ip link set dev uplink up
    inside "host$number" "$ssh_bed" start "$state/host$number" "10.213.0.$number"
  done
  cat "$state"/host?/ssh_config >"$state/ssh_config"

  printf '#!/bin/sh\nexec nsenter --net --target %s "$@"\n' "$(pid_of driver)" >"$state/enter"
  chmod +x "$state/enter"
  cat >"$state/cluster.toml" <<END
kind = "ssh"
hosts = ["10.213.0.1", "10.213.0.2"]
ssh_config = "ssh_config"
interface = "uplink"
scheduler_interface = "fabric"
END
}

stop() {
  for name in host1 host2 driver; do
    [[ ! -e $state/$name/started ]] || "$ssh_bed" stop "$state/$name"
    end "$name"
  done
}

run ip unshare nsenter sshd
