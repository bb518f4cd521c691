"""A cluster file's settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from evalframe.errors import InputError
from evalframe.formats.files import read_toml
from evalframe.settings import Settings, UserPath, validate
from evalframe.shipped import shipped
from evalframe.support.machine import machine_memory

SMALLEST_MEMORY = 256 << 20
JOB_WORKERS = 4
JOB_MEMORY = 4 * 10**9

_SIZE = {"kind", "workers", "memory"}
_STARTED = _SIZE | {"setup", "python", "interface", "scheduler_interface", "port", "scratch", "logs", "gpu"}
_ADAPTIVE = _STARTED | {"min_workers", "workers_per_job", "driver", "cores"}
_BATCH = _ADAPTIVE | {"queue", "account", "walltime", "directives"}
KEYS_OF_KIND = {
    "embedded": _SIZE,
    "local": _SIZE | {"scratch"},
    "scheduler": {"kind", "address", "tls_ca", "tls_certificate", "tls_key"},
    "slurm": _BATCH,
    "pbs": _BATCH | {"resources"},
    "sge": _BATCH | {"resources", "parallel_environment"},
    "ssh": _STARTED | {"hosts", "ssh_config"},
    "kubernetes": _ADAPTIVE | {"image", "namespace", "context", "pod", "container"},
}
NEEDED_BY_KIND = {"scheduler": "address", "ssh": "hosts", "kubernetes": "image"}
SHIPPED_KINDS = ("slurm", "pbs", "sge", "ssh", "kubernetes")


def _matching(pattern: str, advice: str) -> Callable[[Any], str]:
    def check(text: Any) -> str:
        if not (isinstance(text, str) and re.fullmatch(pattern, text)):
            raise ValueError(advice)
        return text

    return check


def _in_bytes(size: Any) -> int:
    from dask.utils import parse_bytes

    if (size := parse_bytes(str(size))) < SMALLEST_MEMORY:
        raise ValueError("a worker needs at least 256MiB; give a unit, as in 2GB")
    return size


ONE_LINE = r"[^\x00-\x08\x0a-\x1f]*"
Line = Annotated[str, AfterValidator(_matching(ONE_LINE, "it must be one line"))]
Word = Annotated[str, AfterValidator(_matching(r"\w[\w.,:@/+=*-]*", "it must be one word, without quotes or spaces"))]
Walltime = Annotated[
    str, BeforeValidator(_matching(r"(?=.*[1-9])\d+:[0-5]\d:[0-5]\d", 'give hours, minutes and seconds: "04:00:00"'))
]
Bytes = Annotated[int, BeforeValidator(_in_bytes)]
Count = Annotated[int, Field(ge=1, le=4096)]


class Request(Settings):
    """What a job asks for. `memory` is for each of its workers."""

    memory: Bytes | None = None
    queue: Word | None = None
    walltime: Walltime = "04:00:00"
    resources: Word | None = None
    directives: tuple[Line, ...] = ()
    setup: tuple[Line, ...] = ()
    pod: dict[str, JsonValue] = Field(default_factory=dict)
    container: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("container")
    @classmethod
    def _can_be_added_to(cls, container: dict[str, Any]) -> dict[str, Any]:
        resources = container.get("resources", {})
        if not (isinstance(resources, dict) and all(isinstance(one, dict) for one in resources.values())):
            raise ValueError("resources holds the tables requests and limits")
        if not isinstance(container.get("env", []), list):
            raise ValueError('env is a list, as in [{ name = "A", value = "1" }]')
        return container


class Driver(Request):
    cores: Count = 2


class Pool(Request):
    workers: Count | None = None
    min_workers: int = Field(0, ge=0)
    workers_per_job: Count = 1
    hosts: tuple[Word, ...] = ()


class Cluster(Pool):
    """A `scheduler` is someone else's; the other kinds are started for the run."""

    kind: Literal["embedded", "local", "scheduler", "slurm", "pbs", "sge", "ssh", "kubernetes"] = "embedded"
    address: str | None = None
    tls_ca: UserPath | None = None
    tls_certificate: UserPath | None = None
    tls_key: UserPath | None = None
    python: Line | None = None
    interface: Word | None = None
    scheduler_interface: Word | None = None
    port: int = Field(0, ge=0, le=65535)
    scratch: Line | None = None
    logs: UserPath | None = None
    account: Word | None = None
    parallel_environment: Word = "smp"
    ssh_config: UserPath | None = None
    image: Word | None = None
    namespace: Word | None = None
    context: Word | None = None
    gpu: Pool | None = None
    driver: Driver | None = None

    def memory_for(self, processes: int) -> int:
        """The bytes that so many workers may use together, as far as the machine has them."""
        return min(self.memory * processes, machine_memory()) if self.memory else machine_memory()

    def completed[Table: Request](self, table: Table) -> Table:
        """A table such as [gpu], with the top level's request wherever it makes none of its own."""
        inherited = {key: getattr(self, key) for key in Request.model_fields.keys() - table.model_fields_set}
        merged = {"pod": self.pod | table.pod, "container": self.container | table.container}
        return table.model_copy(update=inherited | merged)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.address and (self.workers or self.memory):
            raise ValueError("workers and memory cannot be set for a scheduler that is already running")
        for prefix, table in (("", self), ("gpu.", self.gpu), ("driver.", self.driver)):
            if table and (unsuited := sorted(table.model_fields_set - KEYS_OF_KIND[self.kind])):
                kinds = ", ".join(kind for kind, keys in KEYS_OF_KIND.items() if unsuited[0] in keys)
                raise ValueError(f'{prefix}{unsuited[0]} does not go with kind = "{self.kind}", only with: {kinds}')
        if (needed := NEEDED_BY_KIND.get(self.kind)) and not getattr(self, needed):
            raise ValueError(f'kind = "{self.kind}" needs the key {needed}')
        if self.hosts and self.gpu and not self.gpu.hosts:
            raise ValueError("[gpu] needs hosts of its own")
        return self


def choose_cluster(where: str | Path | None, workers: int | None, memory: str | int | None) -> Cluster:
    """From `--cluster`, `--workers` and `--memory`; the last two win over a cluster file."""
    path = None
    if where in SHIPPED_KINDS:
        where = shipped("cluster") / f"{where}.toml"
    if where is None or where == "local":
        settings: dict[str, Any] = {"kind": where or "embedded"}
    elif str(where).lower().endswith(".toml"):
        if not (settings := read_toml(path := Path(where))):
            raise InputError(f"{path} has no settings, so the work would run on this machine. Give it a kind.")
        settings["kind"] = str(settings.get("kind", "embedded")).lower()
    elif ":" in str(where):
        settings = {"kind": "scheduler", "address": where}
    else:
        raise InputError(
            f"The cluster is 'local', an address such as tcp://host:8786, a .toml file, or one of "
            f"{', '.join(SHIPPED_KINDS)}: {where}"
        )
    given = {name: value for name, value in (("workers", workers), ("memory", memory)) if value is not None}
    return validate(Cluster, settings | given, path)
