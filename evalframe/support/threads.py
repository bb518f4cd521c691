"""Keeping numerical libraries on one thread, so that tasks never compete for cores, nor sums depend on them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import RLock

from threadpoolctl import LibController, ThreadpoolController

_lock = RLock()
_holders: set[object] = set()
_counts_before: dict[str, tuple[LibController, int]] = {}


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> ThreadpoolController:
    return ThreadpoolController()


def limit_threads() -> None:
    """Of every library that is loaded by now."""
    with _lock:
        for library in _libraries(len(sys.modules)).lib_controllers:
            if library.user_api == "blas":
                _counts_before.setdefault(library.filepath, (library, library.num_threads))
            library.set_num_threads(1)


@contextmanager
def one_thread() -> Iterator[None]:
    """OpenMP's count is a thread's own. BLAS's is the process's, so it returns when the last of several runs ends."""
    with _libraries(len(sys.modules)).select(user_api="openmp").limit(limits=1):
        with _lock:
            _holders.add(holder := object())
            limit_threads()
        try:
            yield
        finally:
            with _lock:
                _holders.remove(holder)
                while _counts_before and not _holders:
                    library, count = _counts_before.popitem()[1]
                    library.set_num_threads(count)
