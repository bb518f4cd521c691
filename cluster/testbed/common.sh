# Sourced by the test beds, which are called as: SCRIPT start|stop FOLDER. All their state is in that folder.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

fail() { echo "$0: $*" >&2; exit 1; }

[[ $# -ge 2 && $1 =~ ^(start|stop)$ ]] || fail "usage: start|stop FOLDER"
action=$1
state=$(realpath -m "$2")
[[ $state =~ ^[[:alnum:]/._-]+$ ]] || fail "the daemons' files cannot quote a path such as $state"

# Both an id and a start time, so that a later process with the same id is never taken for ours.
identify() { awk '{ pid = $1; sub(/.*\) /, ""); if ($1 != "Z") print pid, $20 }' "/proc/$1/stat" 2>/dev/null || true; }

is_running() { [[ -s $state/$1.process && $(identify "$(cut -d' ' -f1 "$state/$1.process")") == "$(<"$state/$1.process")" ]]; }

# daemon NAME COMMAND...
daemon() {
  setsid "${@:2}" </dev/null >"$state/$1.log" 2>&1 &
  identify $! >"$state/$1.process"
}

# await NAME COMMAND...: until the command succeeds, or else with the daemon's log.
await() {
  for _ in {1..300}; do
    "${@:2}" >/dev/null 2>&1 && return
    is_running "$1" || break
    sleep 0.1
  done
  fail "$1 did not start: $(tail -n 15 "$state/$1.log")"
}

end() {
  is_running "$1" || return 0
  local pid
  pid=$(cut -d' ' -f1 "$state/$1.process")
  kill "$pid"
  for _ in {1..100}; do is_running "$1" || return 0; sleep 0.1; done
  kill -KILL "$pid"
}

free_port() { python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

# run PROGRAM...: do what was asked, given the programs that it needs. A start that fails is undone.
run() {
  [[ $EUID == 0 ]] || fail "needs root"
  for program; do command -v "$program" >/dev/null || fail "needs $program"; done
  if [[ $action == stop ]]; then
    [[ -e $state/started ]] || fail "nothing was started in $state"
    stop
    rm "$state/started"
    return
  fi
  [[ -z $(ls -A "$state" 2>/dev/null) ]] || fail "$state is not empty"
  mkdir -p "$state"
  chmod 700 "$state"
  touch "$state/started"
  trap stop EXIT
  start
  trap - EXIT
}
