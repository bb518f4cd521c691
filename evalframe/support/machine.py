"""How much memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def machine_memory() -> int:
    """The machine's, or less in a container or a batch job."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and all above it. Dask reads only the topmost, and so misses a batch job's."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # version 2
                root, name = CGROUP_ROOT, "memory.max"
            elif "memory" in controllers.split(","):
                root, name = CGROUP_ROOT / "memory", "memory.limit_in_bytes"
            else:
                continue
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # a container does not show it, or it is "max"
                    yield int((root / folder / name).read_text())
