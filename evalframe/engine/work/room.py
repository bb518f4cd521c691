"""What a stage needs of one worker's memory."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

LIST_SHARE = 0.7  # the rest is for libraries, recently used blocks and a task's own arrays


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
