"""A name for this process that can go in a file's name, and from which another may tell whether it has ended."""

import hashlib
import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

PROCESS = r"[0-9a-f]{12}\.\d{1,9}\.\d+"  # the machine, the pid and the start


@cache
def _machine() -> str:
    """Equal only where a pid means the same: containers and clones may share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
    except OSError:
        return hashlib.sha256(repr((socket.gethostname(), psutil.boot_time())).encode()).hexdigest()[:12]
    return hashlib.sha256(repr((socket.gethostname(), boot)).encode()).hexdigest()[:12]


@cache
def _name(pid: int) -> str:
    return f"{_machine()}.{pid}.{int(psutil.Process(pid).create_time())}"


def this_process() -> str:
    return _name(os.getpid())


def is_alive(process: str) -> bool | None:
    """None if that cannot be told from here."""
    machine, pid, start = process.split(".")
    if machine != _machine():
        return None
    if not psutil.pid_exists(int(pid)):
        return False
    with suppress(psutil.Error):
        if abs((found := psutil.Process(int(pid))).create_time() - int(start)) < 2:
            return found.status() != psutil.STATUS_ZOMBIE
    return None  # the pid was used again, or the clock was set
