"""Jobs as SSH sessions."""

import shlex
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from evalframe.engine.cluster.choice import Cluster
from evalframe.engine.cluster.jobs import Launcher, Order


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
