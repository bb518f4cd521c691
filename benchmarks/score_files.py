"""`evalframe eval` on simulated text files past memory. It needs about 30 GB in the temporary folder.

python benchmarks/score_files.py
"""

import json
import tempfile
from pathlib import Path

from common import watching_memory
from goals.score_files import eval_command, simulate


def scale(folder):
    for shape, share in (("dense", 0.01), ("sparse", 0.5)):
        for trials in (35_000_000, 70_000_000, 100_000_000):
            files = simulate(folder, shape, trials, share)
            output, seconds, peaks = watching_memory(
                eval_command(*files, "--cluster", "local", "--workers", "2", "--memory", "2GB")
            )
            figures = json.loads(output)["systems"][0]
            print(
                f"{figures['trials']:,} trials, {shape}, {share:.0%} targets, "
                f"{sum(file.stat().st_size for file in files) / 1e9:.1f} GB of text: "
                f"{seconds:.1f} s, {1e9 * seconds / trials:.0f} ns a trial; peak {peaks[0] / 1e9:.2f} GB in the client "
                f"and {max(peaks[1:]) / 1e9:.2f} GB in a worker; EER {100 * figures['eer']:.3f}% (6.681% expected)",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        scale(Path(scratch))
