#!/usr/bin/env bash
# An sshd with keys of its own (Debian: openssh-server), on loopback or on the address that follows FOLDER.
#   ssh.sh start /tmp/bed && evalframe run experiment.toml --cluster /tmp/bed/cluster.toml
source "$(dirname "$0")/common.sh"
address=${3:-127.0.0.1}

start() {
  local port
  port=$(free_port)
  for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "$state/$key"; done
  echo "[$address]:$port $(<"$state/host.pub")" >"$state/known_hosts"
  cat >"$state/sshd_config" <<END
ListenAddress $address:$port
HostKey $state/host
AuthorizedKeysFile $state/user.pub
AuthenticationMethods publickey
AllowUsers root
UsePAM yes
StrictModes no
PidFile none
END
  cat >"$state/ssh_config" <<END
Host $address
  Port $port
  IdentityFile $state/user
  IdentitiesOnly yes
  UserKnownHostsFile $state/known_hosts
END
  # sshd insists on /run/sshd, so it gets a /run of its own.
  daemon sshd unshare --mount sh -c 'mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"' sh \
    "$(command -v sshd)" -D -e -f "$state/sshd_config"
  await sshd ssh -F "$state/ssh_config" -oBatchMode=yes "$address" true

  printf 'kind = "ssh"\nhosts = ["%s"]\nworkers = 2\nssh_config = "ssh_config"\ninterface = "lo"\n' "$address" \
    >"$state/cluster.toml"
}

stop() { end sshd; }

run sshd ssh ssh-keygen unshare python3
