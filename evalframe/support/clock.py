"""Processor time by thread, including that of the processes which did work for the thread."""

import threading
import time

_children = threading.local()


def add_child_seconds(seconds: float) -> None:
    _children.seconds = getattr(_children, "seconds", 0.0) + seconds


def thread_seconds() -> float:
    return time.thread_time() + getattr(_children, "seconds", 0.0)
