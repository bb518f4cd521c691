import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "kills.py"


def test_killing_a_worker_the_client_and_the_whole_run_changes_no_figure():
    options = "--kills", "3", "--speakers", "16", "--clusters", "local"
    done = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = [line.strip() for line in done.stdout.splitlines()[-4:-1]]
    assert counts == [f"1  local, {victim}" for victim in ("client", "whole run", "worker")]
