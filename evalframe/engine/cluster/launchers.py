"""The launcher for each kind of cluster."""

import os
from pathlib import Path

from evalframe.engine.cluster.choice import Cluster
from evalframe.engine.cluster.jobs import Launcher
from evalframe.engine.cluster.kubernetes import Kubernetes
from evalframe.engine.cluster.queues import Pbs, Sge, Slurm
from evalframe.engine.cluster.ssh import Ssh

LAUNCHERS: dict[str, type[Launcher]] = {"slurm": Slurm, "pbs": Pbs, "sge": Sge, "ssh": Ssh, "kubernetes": Kubernetes}


def launcher_for(cluster: Cluster) -> Launcher:
    """With a new name for its folder, which also starts the names of its jobs."""
    folder = (cluster.logs or Path("evalframe-logs")).absolute() / f"ef-{os.urandom(4).hex()}"
    return LAUNCHERS[cluster.kind](cluster, folder)
