"""Jobs as pods."""

import json
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evalframe.engine.cluster.choice import Cluster
from evalframe.engine.cluster.jobs import Launcher, Order, call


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
