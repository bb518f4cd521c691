"""Jobs in the queues of Slurm, PBS and SGE."""

import getpass
import os
import re
import shlex
import sys
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from evalframe.engine.cluster.choice import Cluster
from evalframe.engine.cluster.jobs import Launcher, Order, call
from evalframe.support.extras import import_extra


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
