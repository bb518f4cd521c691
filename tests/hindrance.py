"""A plug-in whose stage changes nothing, and misbehaves when a file in its folder tells it to."""

import os
import time
from pathlib import Path

import numpy as np

from evalframe.stage import Transform, register


def exhaust_memory():
    held = [np.ones(1 << 23) for _ in range(16)]  # 1 GiB
    time.sleep(20)
    return len(held)


@register
class Hindrance(Transform):
    kind = "hindrance"
    folder: str

    def apply(self, state, vectors):
        folder = Path(self.folder)
        while (folder / "hold").exists():
            (folder / f"held-{os.getpid()}").touch()
            time.sleep(0.05)
        if (folder / "hog").exists():
            exhaust_memory()
        return vectors
