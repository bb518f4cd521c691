"""The memory that this machine has, and what a stage needs of one worker's."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import psutil

LIST_SHARE = 0.7  # the rest is for libraries, recently used blocks and a task's own arrays
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Need:
    """`bytes` that one process holds at once, in at most a `share` of its memory. `remedy` is told how many fit."""

    what: str
    bytes: int
    remedy: Callable[[float], str]
    share: float = 1

    @classmethod
    def of_list(cls, what: str, rows: int, dimension: int, bytes_of: Callable[[int], int]) -> "Need":
        """For vectors that are held together. `bytes_of` takes their number."""

        def remedy(room: float) -> str:
            fitting = bisect_right(range(1, rows), room, key=bytes_of)
            return "use shorter vectors" + (f" or at most {fitting:,} of them" if fitting else "")

        return cls(f"{what} ({rows:,} vectors of {dimension:,} dimensions)", bytes_of(rows), remedy, LIST_SHARE)

    @property
    def least_memory(self) -> int:
        return ceil(self.bytes / self.share)

    def refusal(self, memory: int) -> str:
        from rich.filesize import decimal

        return (
            f"{self.what} needs a worker of {decimal(self.least_memory)}, and one has {decimal(memory)}. "
            f"Give workers more memory (--memory, or a larger machine), or {self.remedy(self.share * memory)}."
        )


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
