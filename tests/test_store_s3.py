"""A store on S3, served on loopback."""

import json
import os
import pickle
import random
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray

import evalframe
from evalframe import InputError
from evalframe.api import housekeeping
from evalframe.engine.storage import store
from evalframe.engine.storage.artifact import forget_loaded
from evalframe.engine.storage.locations import folder_at, locate
from evalframe.engine.storage.store import Block, Grid, open_store
from evalframe.listening.inputs import served_protocol
from tests.protocols import figures
from tests.stores import KEY, QUIET, SECRET, Scored, moto, new_bucket, small_protocol


@pytest.fixture
def address(monkeypatch):
    return new_bucket(monkeypatch)


@pytest.fixture
def own_server(tmp_path, monkeypatch):
    monkeypatch.setattr(moto(), "meddle", None)
    return Scored(tmp_path, new_bucket(monkeypatch, moto().url))


def test_a_run_on_s3_equals_one_on_a_folder_and_serves_every_command(tmp_path, address):
    protocol, systems = small_protocol(tmp_path), {"svm": {}, "cosine": {"model": "cosine"}}
    local = protocol.run(systems, out="local")
    remote = protocol.run(systems, options={"store": address, "cluster": "local", "workers": 1})
    assert figures(remote.results) == figures(local.results)
    assert remote.index["store"] == address and not (remote.folder / "store").exists()
    written = b"".join(path.read_bytes() for path in remote.folder.iterdir())
    assert not [text for text in (KEY, SECRET, os.environ["AWS_ENDPOINT_URL"]) if text.encode() in written]

    remote = evalframe.open_run(remote.folder)
    xarray.testing.assert_identical(remote.scores("svm"), local.scores("svm"))
    xarray.testing.assert_equal(remote.vectors("svm").compute(), local.vectors("svm").compute())
    exports = [evalframe.export(one, system="svm", format="kaldi", out=one.folder / "x") for one in (local, remote)]
    assert exports[0].read_text() == exports[1].read_text()
    assert evalframe.hard(remote.folder, **QUIET).results["hard"] == evalframe.hard(local, **QUIET).results["hard"]
    assert served_protocol(remote.folder, None, audio=tmp_path).trials == remote.folder / "hard-trials.tsv"

    # The layout is the same, so a copy is a store like any other.
    files = folder_at(locate(table := f"{remote.artifacts('svm')['test'].folder}/table.zarr"))
    for name in (one.name for one in files.walk() if not one.name.endswith("/")):
        assert files.read(name) == Path(local.store, *table.split("/")[-2:], name).read_bytes()
    assert {one["status"] for one in housekeeping.store(remote.folder).results["items"]} == {"referenced"}


def test_xarray_opens_a_copy_of_a_table_there(address, tmp_path):
    folder, grid, values = open_store(address) / "vectors-0", Grid("utt", 5, 3), np.arange(10.0).reshape(5, 2)
    for block, rows in enumerate(grid.slices()):
        store.write_block(folder, block, grid, Block({"vectors": values[rows]}), 0)
    store.finish(folder, grid, {"utt": list("abcde")})
    for stored in pytest.importorskip("boto3").Session().resource("s3").Bucket(folder.bucket).objects.all():
        (path := tmp_path / stored.key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(stored.get()["Body"].read())
    table = xarray.open_zarr(tmp_path.joinpath(*folder.parts, "table.zarr"))
    np.testing.assert_array_equal(table.vectors, values)
    assert table.utt.values.tolist() == list("abcde")


def test_racing_attempts_with_different_bytes_leave_one_winner_whole(address):
    root, grid, start = open_store(address), Grid("item", 2, 2), threading.Barrier(4)

    def attempt(folder, value):
        start.wait()
        store.write_block(folder, 0, grid, Block({name: np.full(2, value) for name in "abc"}), value)

    for race in range(3):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(attempt, [folder := root / f"race-{race}"] * 4, range(4)))
        artifact = store.finish(folder, grid, {})
        assert {int(one) for array in artifact.arrays().values() for one in array} == {artifact.cpu_seconds}
        assert store.finished(folder) == artifact
        assert not [one for one in folder_at(folder).walk() if "attempt" in one.name and one.size]


def test_a_writer_that_dies_at_any_request_is_followed_by_one_with_other_bytes(own_server):
    root, grid = open_store(own_server.store), Grid()

    def write(folder, value, requests=1000):
        left = iter(range(requests))
        moto().meddle = lambda request: (400, "Cut") if next(left, None) is None else None
        try:
            store.write_block(folder, 0, grid, Block({name: np.array([value]) for name in "ab"}), value)
        except InputError:
            pass
        finally:
            moto().meddle = None

    winners = set()
    for requests in range(12):
        folder = root / f"cut-{requests}"
        write(folder, 1, 1)
        write(folder, 2, requests)
        if store.missing_blocks(folder, 1):
            write(folder, 3)
        artifact = store.finish(folder, grid, {})
        assert artifact.read("a") == artifact.read("b") == artifact.cpu_seconds
        winners.add(artifact.cpu_seconds)
    assert winners == {2, 3}


def test_a_copy_may_fail_only_if_another_process_has_settled_the_block(own_server, monkeypatch):
    files = folder_at(open_store(own_server.store))
    files.write("aside/0", b"won")
    moto().meddle = lambda request: (
        "HTTP_X_AMZ_COPY_SOURCE" in request and (400, "InvalidArgument")
    )  # as SeaweedFS does
    with pytest.raises(InputError, match="InvalidArgument"):
        files.settle("0", record := {"attempt": "aside", "objects": ["place"]})
    copy = type(files)._copy
    monkeypatch.setattr(type(files), "_copy", lambda *names: files.delete("aside/0") or copy(*names))
    files.settle("0", record)
    assert files.read("place") is None


def test_checking_an_artifact_takes_two_requests_however_many_blocks_it_has(own_server):
    folder, grid = open_store(own_server.store) / "many-0", Grid("item", 12, 1)
    moto().requests.clear()
    assert store.missing_blocks(folder, 12) == list(range(12))
    for block in range(12):
        store.write_block(folder, block, grid, Block({"value": np.array([block])}), 0)
    assert moto().requests == {"LIST": 1, "PUT": 24}
    artifact = store.finish(folder, grid, {})
    moto().requests.clear()
    assert store.finished(folder) == artifact
    assert moto().requests == {"GET": 1, "LIST": 1}


def test_listing_and_removing_go_past_one_page(own_server, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    monkeypatch.setattr("evalframe.engine.storage.s3.DELETED_AT_ONCE", 2)
    for name in "abcde":
        own_server.files.write(name, b"")
    moto().requests.clear()
    assert own_server.names() == list("abcde") and moto().requests["LIST"] == 3
    own_server.files.clear()
    assert own_server.names() == []


def test_a_server_that_ignores_conditions_is_refused_and_a_conflict_is_tried_again(own_server):
    conflicts = iter([(409, "ConditionalRequestConflict")] * 2)
    moto().meddle = lambda request: next(conflicts, None) if "HTTP_IF_NONE_MATCH" in request else None
    assert own_server.files.create("new", [b"1"]) and not own_server.files.create("new", [b"2"])
    assert own_server.files.read("new") == b"1"
    for meddle in (
        lambda request: request.pop("HTTP_IF_NONE_MATCH", None) and None,
        lambda request: "HTTP_IF_NONE_MATCH" in request and (501, "NotImplemented"),
    ):
        moto().meddle = meddle
        with pytest.raises(InputError, match="honours If-None-Match"):
            own_server.run()


def test_a_server_that_fills_up_gives_a_clear_error_and_a_rerun_the_same_figures(own_server):
    for puts in random.Random(0).choices(range(3, 16), k=2):
        left = iter(range(puts))
        moto().meddle = lambda request, left=left: (
            request["REQUEST_METHOD"] == "PUT" and next(left, None) is None and (507, "StorageFull")
        )
        with pytest.raises(InputError, match=r"s3://.*StorageFull.*make room"):
            own_server.run()
    moto().meddle = None
    finished = own_server.run()
    assert figures(finished.results) == own_server.expected()

    moto().meddle = lambda request: request["REQUEST_METHOD"] not in ("GET", "HEAD") and (403, "AccessDenied")
    assert figures(own_server.run(out="reader").results) == own_server.expected()
    with pytest.raises(InputError, match="access is denied"):
        housekeeping.store(own_server.store, clean=True)

    moto().meddle = lambda request: (503, "SlowDown")  # which is no damage
    forget_loaded()
    with pytest.raises(InputError, match="SlowDown"):
        finished.scores("a")
    moto().meddle = None
    assert finished.scores("a").size == 72


def test_each_fault_of_the_set_up_is_named_without_the_credentials(own_server, monkeypatch):
    def refusal(store=own_server.store):
        with pytest.raises(InputError) as caught:
            own_server.run(store=store)
        assert KEY not in str(caught.value) and SECRET not in str(caught.value)
        return str(caught.value)

    assert "Create the bucket" in refusal("s3://no-such-bucket/store")
    assert "s3://bucket/prefix, and not gs://" in refusal(f"gs://{SECRET}@bucket/store")
    for wrong in ("s3://", f"s3://{KEY}:{SECRET}@bucket/store", f"s3://bucket/store?{SECRET}", "s3://bucket/../x"):
        assert "Write the store as" in refusal(wrong)
    moto().meddle = lambda request: (403, "InvalidAccessKeyId")
    assert "Set AWS_ACCESS_KEY_ID" in refusal()
    with monkeypatch.context() as patched, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        patched.setenv("AWS_ENDPOINT_URL", f"http://{KEY}:{SECRET}@127.0.0.1:{deaf.getsockname()[1]}")
        assert "Check AWS_ENDPOINT_URL" in refusal()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "Set AWS_ACCESS_KEY_ID" in refusal()
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert 'pip install ".[s3]"' in refusal()


def test_an_address_serves_as_a_path(address):
    root = open_store(f"{address}//")
    assert root == locate(Path(address), Path("run")) == pickle.loads(pickle.dumps(root))
    assert (str(root), (root / "a/b").name) == (address, "b") and root / "a" < root / "b"
    assert root.is_dir() and not locate(address[:-1]).is_dir()
    assert json.loads(folder_at(root).read(store.STORE_MARKER)) == {"format": 1}
