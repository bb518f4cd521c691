"""Stores for tests: in a folder, or on an S3 server on loopback."""

import logging
import os
import shutil
import subprocess
import threading
from collections import Counter
from functools import cache
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest

import evalframe
from evalframe.engine.storage.locations import folder_at, locate
from tests.protocols import VectorProtocol, figures

QUIET = {"report": False, "progress": False}
KEY, SECRET = "testing-key", "testing-secret"  # also those of cluster/testbed/s3.sh


def unpack_run_of_format_2(folder):
    shutil.unpack_archive(Path(__file__).parent / "stored/run-format-2.tar.xz", folder, filter="data")


class Moto:
    """It serves one request at a time, which makes its conditional writes atomic. `meddle` may answer in its place."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests, self.meddle, self._lock = Counter(), None, threading.Lock()
        self._app = DomainDispatcherApplication(create_backend_app)
        server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _serve(self, request, respond):
        with self._lock:
            self.requests["LIST" if "list-type" in request["QUERY_STRING"] else request["REQUEST_METHOD"]] += 1
            if refusal := self.meddle and self.meddle(request):
                respond(f"{refusal[0]} Refused", [])
                return [f"<Error><Code>{refusal[1]}</Code><Message>{KEY}</Message></Error>".encode()]
            return list(self._app(request, respond))


moto = cache(Moto)


def new_bucket(monkeypatch, url=None):
    """An address in it. EVALFRAME_TEST_S3 may name another server, such as the one of cluster/testbed/s3.sh."""
    boto3 = pytest.importorskip("boto3")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": url or os.environ.get("EVALFRAME_TEST_S3") or moto().url,
        "ACCESS_KEY_ID": KEY,
        "SECRET_ACCESS_KEY": SECRET,
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
        "MAX_ATTEMPTS": "1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    boto3.Session().client("s3").create_bucket(Bucket=(bucket := uuid4().hex))
    return f"s3://{bucket}/some/store"


class Scored:
    """Simulated score files of two systems, and the way to run them on a store."""

    def __init__(self, folder, store, models=6):
        self.folder, self.store = folder, str(store)
        self.pairs = [
            (f"m{model}", f"t{test}", test % models == model) for model in range(models) for test in range(12)
        ]
        lines = (f"{model} {test} {'non' * (not same)}target\n" for model, test, same in self.pairs)
        (folder / "key").write_text("".join(lines))
        self.write("a", 0)
        self.write("b", 1)

    def write(self, name, seed):
        noise = np.random.default_rng(seed).normal(size=len(self.pairs)) + 5
        lines = (
            f"{model} {test} {same + one:.4f}\n" for (model, test, same), one in zip(self.pairs, noise, strict=True)
        )
        (self.folder / name).write_text("".join(lines))

    def run(self, systems="a", out="out", **options):
        where = {"key": self.folder / "key", "out": out and self.folder / out, "store": self.store}
        return evalframe.eval([self.folder / name for name in systems], **where | QUIET | options)

    def expected(self, systems="a"):
        return figures(self.run(systems, out=None, store=None).results)

    @property
    def files(self):
        return folder_at(locate(self.store))

    def names(self):
        return sorted(one.name for one in self.files.walk() if not one.name.endswith("/"))


def small_protocol(folder):
    return VectorProtocol(folder, models=4, tests_each=3, background=4, cohort=2, dimension=4)


@pytest.fixture(params=["folder", "s3"])
def scored(request, tmp_path, monkeypatch):
    return Scored(tmp_path, new_bucket(monkeypatch) if request.param == "s3" else tmp_path / "store")


on_a_folder = pytest.mark.parametrize("scored", ["folder"], indirect=True)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)
