"""Every reader, stage, metric and report on three sizes of simulated input, and then the speed goals (Linux).

python benchmarks/all.py [PATTERN...] [--speech FOLDER] [--voxceleb SCORES KEY]

Patterns choose rows by their names; `goal` chooses the goals. docs/performance.md explains the tables.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import goals
from suite.cases import CASES
from suite.timing import HEAD, INTERFACES, SCALES, measure, row

from evalframe import InputError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], metavar="PATTERN")
    parser.add_argument("--size", action="append", choices=list(SCALES), help="only these")
    parser.add_argument("--through", action="append", choices=INTERFACES, help="only this")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the simulated inputs for the next run")
    parser.add_argument("--speech", type=Path, help="a folder with the lists that protocols/glds-svm.toml names")
    parser.add_argument(
        "--voxceleb", type=Path, nargs=2, metavar=("SCORES", "KEY"), help="VoxCeleb1-O as plain Kaldi files"
    )
    options = parser.parse_args()

    def is_chosen(name):
        return any(re.search(pattern, name, re.IGNORECASE) for pattern in options.patterns)

    failed, sizes, interfaces = [], options.size or SCALES, options.through or INTERFACES
    with tempfile.TemporaryDirectory() as scratch:
        inputs = (options.inputs or Path(scratch)).resolve()
        for group, cases in CASES.items():
            if chosen := [case for case in cases if is_chosen(f"{group}: {case.name}")]:
                print(f"\n### {group}\n\n{HEAD}", flush=True)
                for case in chosen:
                    try:
                        print(row(case, measure(case, inputs, sizes, interfaces)), flush=True)
                    except (RuntimeError, InputError) as error:
                        failed.append(case.name)
                        print(f"FAILED: {case.name}: {error}", flush=True)
    failed += goals.run([name for name in goals.GOALS if is_chosen(f"goal: {name}")], options.speech, options.voxceleb)
    sys.exit(bool(failed))
