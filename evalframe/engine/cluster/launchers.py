"""Starting, watching and stopping jobs with each system's own programs."""

import getpass
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from evalframe.engine.cluster.choice import ONE_LINE, Cluster, Request
from evalframe.errors import InputError
from evalframe.extras import import_extra

COMMAND_SECONDS = 120
LOG_LINES = 15


@dataclass(frozen=True)
class Order:
    """A job that runs Python with these arguments. `memory` is the whole job's."""

    name: str
    arguments: Sequence[str]
    request: Request
    cores: int
    memory: int
    host: str = ""


def call(command: Sequence[str], given: str = "", folder: Path | None = None, hidden: tuple[str, ...] = ()) -> str:
    """A program's output. Its own session spares it a Ctrl-C, so that no job is made whose id is never known."""
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            errors="replace",
            cwd=folder,
            env={name: value for name, value in os.environ.items() if not name.startswith(hidden)},
            timeout=COMMAND_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(f"{command[0]} did not answer within {COMMAND_SECONDS} s.") from error
    if done.returncode:
        raise OSError(f"{command[0]} failed: {(done.stderr or done.stdout).strip() or f'status {done.returncode}'}")
    return done.stdout


class Launcher(ABC):
    """Jobs' scripts and logs lie in `folder`. Once a key is shared, every job reads it on its standard input."""

    program: str
    has_walltime = False
    hopeless: ClassVar[str] = "(?!)"  # the states of a listed job that will never run, or is over

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self.folder = cluster, folder
        self._key_input = ""
        # Where plug-ins and the caller's modules lie. Taken now, since a scheduler adds its temporary folder.
        paths, installed = (Path(path).absolute() for path in sys.path), (sys.prefix, sys.base_prefix)
        self.import_paths = [str(path) for path in paths if not any(map(path.is_relative_to, installed))]

    def prepare(self) -> None:
        if not shutil.which(self.program):
            raise InputError(f'A cluster of kind "{self.cluster.kind}" needs {self.program}, which is not on the PATH.')
        try:
            self.folder.mkdir(0o700, parents=True)
        except OSError as error:
            raise InputError(f"Cannot make {self.folder}: {error.strerror}. Set logs in the cluster file.") from error

    @abstractmethod
    def share_key(self, key: str) -> None: ...

    @abstractmethod
    def text(self, order: Order) -> str:
        """What is submitted."""

    @abstractmethod
    def start(self, order: Order) -> str:
        """The job's id, or OSError."""

    @abstractmethod
    def states(self) -> dict[str, str]:
        """By id, what the system says of the jobs that it still lists."""

    @abstractmethod
    def stopping(self, ids: Collection[str]) -> str:
        """The shell line that cancels these jobs."""

    def withdrawing_key(self) -> str:
        """The shell line that removes the key."""
        return ":"

    def stop(self, ids: Collection[str]) -> None:
        with suppress(OSError):  # they may have ended
            call(["sh", "-c", self.stopping(ids)])

    def log_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def where_output(self, name: str) -> str:
        return str(self.log_file(name))

    def log_end(self, name: str) -> str:
        path = self.log_file(name)
        if not (lines := path.read_text(errors="replace").strip().splitlines() if path.exists() else []):
            return f"Its log, {path}, is empty or missing. Can the job write there?"
        return "\n  ".join([f"The end of {path}:", *lines[-LOG_LINES:]])

    def _shell_lines(self, order: Order, python: str = sys.executable) -> str:
        enter = shlex.join(["cd", str(Path.cwd())])
        command = shlex.join(["exec", self.cluster.python or python, "-P", *order.arguments])
        if not re.fullmatch(ONE_LINE, enter + command + self._key_input):  # SGE finds directives even inside quotes
            raise InputError(f"A job's folder and arguments cannot hold a line break: {enter + '; ' + command!r}")
        setup = ["{ :", *order.request.setup, "} </dev/null"] if order.request.setup else []
        # Workers get absolute paths, so only the driver cannot do without the folder.
        lines = [enter if self._key_input else f"{enter} || exit", *setup, f"{command} {self._key_input}".strip()]
        return "".join(f"{line}\n" for line in lines)


class Batch(Launcher):
    """dask-jobqueue writes the header, with any site defaults from its own configuration."""

    job_class: ClassVar[str]
    has_walltime = True

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        super().__init__(cluster, folder)
        # On import it would make Ctrl-C end the process with status 0, or fail outside the main thread.
        with patch("signal.signal"):
            import_extra("dask_jobqueue", "jobqueue", f'A cluster of kind "{cluster.kind}"')
        self._job = getattr(sys.modules[f"dask_jobqueue.{cluster.kind}"], self.job_class)
        self.program = self._job.submit_command

    @abstractmethod
    def _options(self, order: Order, log: str) -> tuple[dict[str, Any], list[str]]:
        """The system's own options for dask-jobqueue, and further directives."""

    def share_key(self, key: str) -> None:
        path = self.folder / "key"
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(key)
        self._key_input = f"<{shlex.quote(str(path))}"

    def withdrawing_key(self) -> str:
        return shlex.join(["rm", "-f", str(self.folder / "key")])

    def text(self, order: Order) -> str:
        # The log's name is relative to the folder that the job is submitted from, so no path needs quoting.
        options, directives = self._options(order, self.log_file(order.name).name)
        job = self._job(
            job_name=order.name,
            cores=order.cores,
            memory=order.memory,
            queue=order.request.queue,
            walltime=order.request.walltime,
            job_extra_directives=[*directives, *order.request.directives],
            **options,
        )
        return f"#!/bin/bash\n{job.job_header}\n{self._shell_lines(order)}"

    def start(self, order: Order) -> str:
        (script := self.folder / f"{order.name}.sh").write_text(self.text(order))
        # Slurm saves a job's environment, and workers get these over TLS.
        said = call([self.program, script.name], folder=self.folder, hidden=("AWS_",) if self._key_input else ())
        if not (found := re.search(r"^(?:Submitted batch job |Your job )?(\d+)\b", said, re.MULTILINE)):
            raise OSError(f"{self.program} gave no job id: {said.strip()}")
        return found[1]

    def _listing(self) -> list[str]:
        return ["qstat", "-u", getpass.getuser()]

    def states(self) -> dict[str, str]:
        rows = re.findall(r"^ *(\d+)\S*(.*)", call(self._listing()), re.MULTILINE)
        return {number: " ".join(state.split()) for number, state in rows}

    def stopping(self, ids: Collection[str]) -> str:
        return shlex.join([self._job.cancel_command, *ids])


class Slurm(Batch):
    job_class = "SLURMJob"
    hopeless = r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|Max\w+PerJob|requeued held"

    def _options(self, order: Order, log: str) -> tuple[dict[str, Any], list[str]]:
        return {"account": self.cluster.account, "job_mem": f"{-(-order.memory // 2**20)}M"}, [f"-o {log}"]

    def _listing(self) -> list[str]:
        return ["squeue", "--all", "--noheader", "--format=%i %T %r", f"--user={os.getuid()}"]


class Pbs(Batch):
    job_class = "PBSJob"
    hopeless = r" [CF] \S+$"

    def _options(self, order: Order, log: str) -> tuple[dict[str, Any], list[str]]:
        options = {"account": self.cluster.account, "resource_spec": order.request.resources}
        return options, ["-S /bin/bash", "-j oe", f"-o {log}"]


class Sge(Batch):
    job_class = "SGEJob"
    hopeless = r" E\w*qw "

    def _options(self, order: Order, log: str) -> tuple[dict[str, Any], list[str]]:
        resources = order.request.resources or f"mem_free={-(-order.memory // order.cores // 2**20)}M"
        slots = [f"-pe {self.cluster.parallel_environment} {order.cores}"] if order.cores > 1 else []
        return {"project": self.cluster.account, "resource_spec": resources}, ["-S /bin/bash", f"-o {log}", *slots]


class Ssh(Launcher):
    """Dask's SSHCluster passes all options and configuration, a key included, on the remote command line."""

    program = "ssh"

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        super().__init__(cluster, folder)
        self._sessions: dict[str, subprocess.Popen[bytes]] = {}

    def share_key(self, key: str) -> None:
        self._key, self._key_input = key, "<&0"

    def text(self, order: Order) -> str:
        return shlex.join(["exec", "bash", "-c", self._shell_lines(order)])

    def start(self, order: Order) -> str:
        config = ["-F", str(self.cluster.ssh_config)] if self.cluster.ssh_config else []
        options = ["-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30"]
        with self.log_file(order.name).open("w") as log:
            session = subprocess.Popen(
                [self.program, *config, *options, order.host, self.text(order)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        assert session.stdin
        with suppress(BrokenPipeError), session.stdin:
            session.stdin.write(self._key.encode())
        self._sessions[name := f"{order.name} on {order.host}"] = session
        return name

    def states(self) -> dict[str, str]:
        return {name: "starting" for name, session in self._sessions.items() if session.poll() is None}

    def stopping(self, ids: Collection[str]) -> str:
        return ":"  # a session ends with its workers, and they with the scheduler

    def stop(self, ids: Collection[str]) -> None:
        for name in ids:
            self._sessions[name].terminate()
            self._sessions.pop(name).wait()


class Kubernetes(Launcher):
    """Plain pods. Dask's operator and its KubeCluster talk to a scheduler without TLS, so they cannot be used."""

    program = "kubectl"
    hopeless = r"^(Succeeded|Failed)|ImagePullBackOff|InvalidImageName|ErrImageNeverPull|CreateContainer\w*Error"
    KEY_VARIABLE = "EVALFRAME_KEY"

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        super().__init__(cluster, folder)
        chosen = {"context": cluster.context, "namespace": cluster.namespace}
        self._kubectl = [self.program, *(f"--{name}={value}" for name, value in chosen.items() if value)]
        self._run = folder.name

    def _manifest(self, kind: str, name: str, **body: Any) -> str:
        metadata = {"name": name, "labels": {"app.kubernetes.io/name": "evalframe", "evalframe/run": self._run}}
        return json.dumps({"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}, indent=1) + "\n"

    def _create(self, manifest: str) -> None:
        call([*self._kubectl, "create", "--filename=-"], manifest)  # `apply` would copy a secret to an annotation

    def _deleting(self, kind: str, names: Collection[str]) -> str:
        return shlex.join([*self._kubectl, "delete", kind, "--ignore-not-found", "--wait=false", *names])

    def share_key(self, key: str) -> None:
        self._create(self._manifest("Secret", self._run, stringData={"key": key}))
        self._key_input = f"< <(printenv {self.KEY_VARIABLE})"

    def withdrawing_key(self) -> str:
        return self._deleting("secret", [self._run])

    def text(self, order: Order) -> str:
        own: dict[str, Any] = order.request.container
        resources, memory = own.get("resources", {}), str(order.memory)
        secret = {"name": self.KEY_VARIABLE, "valueFrom": {"secretKeyRef": {"name": self._run, "key": "key"}}}
        container = {"name": "evalframe", "image": self.cluster.image, **own} | {
            # Kubernetes would expand $(NAME) itself.
            "command": ["bash", "-c", self._shell_lines(order, "python").replace("$", "$$")],
            "env": [*own.get("env", []), *([secret] if self._key_input else [])],
            "resources": {
                "requests": {"cpu": str(order.cores), "memory": memory, **resources.get("requests", {})},
                "limits": {"memory": memory, **resources.get("limits", {})},
            },
        }
        spec = {"automountServiceAccountToken": not self._key_input, **order.request.pod}
        return self._manifest("Pod", order.name, spec=spec | {"restartPolicy": "Never", "containers": [container]})

    def start(self, order: Order) -> str:
        self._create(self.text(order))
        return order.name

    def states(self) -> dict[str, str]:
        columns = "NAME:.metadata.name,PHASE:.status.phase,WHY:.status.containerStatuses[*].state.*.reason"
        asked = [
            "get",
            "pods",
            f"--selector=evalframe/run={self._run}",
            "--no-headers",
            "-o",
            f"custom-columns={columns}",
        ]
        rows = map(str.split, call([*self._kubectl, *asked]).replace("<none>", "").strip().splitlines())
        return {name: " ".join(state) for name, *state in rows}

    def stopping(self, ids: Collection[str]) -> str:
        return self._deleting("pod", ids)

    def where_output(self, name: str) -> str:
        return shlex.join([*self._kubectl, "logs", name])

    def log_end(self, name: str) -> str:
        try:
            self.log_file(name).write_text(call([*self._kubectl, "logs", name]))
        except OSError as error:
            return str(error)
        return super().log_end(name)


LAUNCHERS: dict[str, type[Launcher]] = {"slurm": Slurm, "pbs": Pbs, "sge": Sge, "ssh": Ssh, "kubernetes": Kubernetes}


def launcher_for(cluster: Cluster) -> Launcher:
    """With a new name for its folder, which also starts the names of its jobs."""
    folder = (cluster.logs or Path("evalframe-logs")).absolute() / f"ef-{os.urandom(4).hex()}"
    return LAUNCHERS[cluster.kind](cluster, folder)
