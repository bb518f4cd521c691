"""Stands in for qsub, qstat, qdel and kubectl, and runs jobs at once on this machine: FOLDER KIND PROGRAM ARGUMENTS."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

folder, kind, program, *arguments = sys.argv[1:]
folder = Path(folder)
ROWS = {
    "pbs": "{}.head  someone  workq  ef  123  1  1  2gb  04:00 R 00:00",
    "sge": "  {} 0.55500 ef  someone  r  01/02/2027 03:04:05 all.q@node  1",
    "kubernetes": "{}   Running   <none>",
}


def start(command, log, name=None, **more):
    """As on PBS, SGE and Kubernetes, a job does not get the environment of whoever submits it."""
    environment = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], **more}
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        job = subprocess.Popen(command, cwd="/", env=environment, start_new_session=True, **streams)
    (folder / f"{name or job.pid}.job").write_text(str(job.pid))
    return job.pid


def running():
    jobs = {path.stem: int(path.read_text() or 0) for path in folder.glob("*.job")}
    for name, pid in jobs.items():
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes():
                yield name, pid


if program == "kubectl":
    program, *arguments = [word for word in arguments if not word.startswith("-")]
if program == "qsub":
    script = Path(arguments[0]).absolute()
    if "-q unknown" in script.read_text():
        sys.exit("qsub: Unknown queue")
    number = start(["bash", script], Path(re.search(r"^#\S+ -o (.*)", script.read_text(), re.MULTILINE)[1]))
    print(f"{number}.head" if kind == "pbs" else f'Your job {number} ("ef") has been submitted')
elif program == "create":
    manifest = json.load(sys.stdin)
    name = manifest["metadata"]["name"]
    (folder / f"{name}.{manifest['kind'].lower()}").write_text(json.dumps(manifest))
    for container in manifest.get("spec", {}).get("containers", []):
        secrets = {one["name"]: one["valueFrom"]["secretKeyRef"] for one in container["env"]}
        values = {
            variable: json.loads((folder / f"{one['name']}.secret").read_text())["stringData"][one["key"]]
            for variable, one in secrets.items()
        }
        start([word.replace("$$", "$") for word in container["command"]], folder / f"{name}.log", name, **values)
elif program in ("qstat", "get"):
    for name, _ in running():
        print(ROWS[kind].format(name))
elif program == "logs":
    print((folder / f"{arguments[0]}.log").read_text())
else:
    for name in arguments:
        (folder / f"{name}.secret").unlink(missing_ok=True)
    for name, pid in running():
        if name in arguments:
            os.killpg(pid, signal.SIGTERM)
