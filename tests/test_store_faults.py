"""Each fault ends in the figures of a clean run, at once or after a rerun, or in a clear error."""

import errno
import gzip
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evalframe
from evalframe import InputError
from evalframe.api import housekeeping
from evalframe.engine.storage import scratch, store
from evalframe.engine.storage.artifact import forget_loaded
from evalframe.engine.storage.folders import LocalFolder
from evalframe.engine.storage.locations import folder_at
from evalframe.engine.storage.store import open_store
from evalframe.engine.systems.pools import Pools
from evalframe.formats.disks import DiskFull
from evalframe.support.processes import this_process
from tests import stores
from tests.protocols import figures, write_archive
from tests.stores import QUIET, Scored, on_a_folder, small_protocol

scored, small_disk = stores.scored, stores.small_disk


@contextmanager
def full_after(monkeypatch, place, writes):
    """After so many, whatever makes or renames a file in `place` fails. It yields the kind of each such file."""
    met = []

    def failing(function):
        def call(path, *arguments, **options):
            is_read = function.__name__ == "open" and "r" in (*arguments, options.get("mode", "r"))[0]
            if path.is_relative_to(place) and not is_read:
                met.append(path.relative_to(place).as_posix().split("-")[0])
                if len(met) > writes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(path, *arguments, **options)

        return call

    with monkeypatch.context() as patched:
        for name in ("open", "mkdir", "rename", "replace"):
            patched.setattr(Path, name, failing(getattr(Path, name)))
        yield met


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@on_a_folder
def test_a_store_that_fills_up_at_any_point(scored, monkeypatch):
    scored.run()
    shutil.copytree(scored.folder / "store", scored.folder / "earlier")
    scored.write("a", 2)
    expected = scored.expected("ab")
    with full_after(monkeypatch, scored.folder / "store", 10**9) as writes:
        scored.run("ab", out="counting")
    earlier, choose = outputs(scored.folder / "out"), random.Random(0)
    assert {"evalframe", "scratch", "scores", "figures"} <= {*writes}
    for kind in sorted({*writes}):
        point = choose.choice([at for at, one in enumerate(writes[:-10]) if one == kind])
        shutil.rmtree(scored.folder / "store")
        shutil.copytree(scored.folder / "earlier", scored.folder / "store")
        with full_after(monkeypatch, scored.folder / "store", point), pytest.raises(DiskFull) as caught:
            scored.run("ab")
        assert caught.match(f"Cannot write to {scored.store}.*No space left.*--clean")
        assert outputs(scored.folder / "out") == earlier
        assert evalframe.open_run(scored.folder / "out").scores("a").size == 72
        assert figures(scored.run("ab", out="again").results) == expected


def leave_free(disk, pages):
    (disk / "filler").unlink(missing_ok=True)
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 4096 * pages))


def test_a_real_disk_that_is_full_is_named_and_can_be_cleaned(tmp_path, small_disk):
    scored = Scored(tmp_path, small_disk / "store")
    scored.run("b")
    scored.run("a")
    scored.write("b", 2)
    for pages in (0, 1, 3, 6, 10):
        leave_free(small_disk, pages)
        with pytest.raises(DiskFull, match=f"{small_disk}/store.*No space left.*Make room"):
            scored.run("b")
    leave_free(small_disk, 0)
    with pytest.raises(DiskFull, match=f"{small_disk}/scores.txt"):
        evalframe.export(tmp_path / "out", system="a", format="kaldi", out=small_disk / "scores.txt")
    assert housekeeping.store(scored.store, clean=True).results["removed"]["files"]
    assert shutil.disk_usage(small_disk).free and evalframe.open_run(tmp_path / "out").scores("a").size == 72
    (small_disk / "filler").unlink()
    assert figures(scored.run("b").results) == scored.expected("b")


def test_damage_to_any_stored_file_is_repaired(scored):
    first, choose = scored.run(), random.Random(0)
    scores = first.scores("a")
    damages = [lambda data: data[: len(data) // 2], lambda data: bytes([data[0] ^ 1]) + data[1:], None]
    for round in range(3 if isinstance(scored.files, LocalFolder) else 1):
        names = [name for name in scored.names() if not name.startswith("evalframe-")]
        chosen = [next(name for name in names if "/score/c/" in name), *choose.sample(names, 8)]
        for at, name in enumerate(dict.fromkeys(chosen)):
            damage = damages[(at + round + 1) % 3]
            scored.files.write(name, damage(scored.files.read(name))) if damage else scored.files.delete(name)
        with pytest.raises(InputError, match="Run the experiment again"):
            first.scores("a")
        again = scored.run()
        assert figures(again.results) == figures(first.results) and again.scores("a").equals(scores)


def test_scratch_gives_back_any_rows_and_never_damaged_ones(scored, monkeypatch):
    monkeypatch.setattr(scratch, "PAGE_BYTES", 64)
    generator = np.random.default_rng(0)
    content = {"odd": np.arange(101, dtype=np.uint8), "none": np.empty(0), "key": generator.integers(1 << 60, size=99)}
    with scratch.scratch_folder(open_store(scored.store)) as space:
        held, files = space.hold(content | {"ids": pl.Series(["a", "bc"])}), folder_at(space.folder)
        assert held.ids("ids").to_list() == ["a", "bc"]
        for name, values in content.items():
            np.testing.assert_array_equal(held.view(name), values)
            for rows in (slice(*sorted(generator.integers(110, size=2).tolist())) for _ in range(8)):
                np.testing.assert_array_equal(held.read([name], rows)[name], values[rows])
        intact, at = files.read(held.file), held.extents["key"].offset + 8 * 50
        for damaged in (intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :], intact[:at]):
            files.write(held.file, damaged)
            forget_loaded()
            for read in (lambda: held.view("key"), lambda: held.read(["key"], slice(50, 51))):
                with pytest.raises(OSError, match="does not read back as written"):
                    read()
    assert scored.names() == [store.STORE_MARKER]


def test_runs_at_once_on_one_store_agree(scored):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda out: scored.run(out=out), "xy"))
    assert [figures(one.results) for one in runs] == [scored.expected()] * 2
    assert runs[0].scores("a").equals(runs[1].scores("a"))


def exchange(path, first, second):
    """It keeps the size, and undoes itself."""
    path.write_bytes(second.join(part.replace(second, first) for part in path.read_bytes().split(first)))


class Inputs:
    """An experiment with a file of each kind, and a change to each that moves the figures."""

    def __init__(self, folder):
        self.folder, protocol = folder, small_protocol(folder)
        systems = {"svm": {}, "packed": {}, "indexed": {}}
        self.experiment = protocol.experiment(systems)
        write_archive(folder / "behind.ark", protocol.vectors)
        archive = (folder / "behind.ark").read_bytes()
        places = {utt: archive.index(f"{utt} ".encode()) + len(utt) + 1 for utt in protocol.vectors}
        (folder / "x.scp").write_text("".join(f"{utt} {folder}/behind.ark:{at}\n" for utt, at in places.items()))
        (folder / "x.ark.gz").write_bytes(gzip.compress(archive))
        lines = (f"{model} {test} {at % 7}.5\n" for at, (model, test, *_) in enumerate(protocol.trials))
        (folder / "scores").write_text("".join(lines))
        self.experiment["systems"] |= {
            name: {"vectors": {"kind": "file", "path": str(folder / file)}, "model": "cosine"}
            for name, file in (("indexed", "x.scp"), ("packed", "x.ark.gz"))
        } | {"file": {"scores": str(folder / "scores")}}
        vectors = [protocol.vectors[utt].tobytes() for utt in ("e0000-3", "e0001-3")]
        (folder / "beside.ark").write_bytes(archive)
        exchange(folder / "beside.ark", *vectors)
        self._changes = {
            "vectors.ark": ("svm", *vectors),
            "behind.ark": ("indexed", *vectors),
            "x.ark.gz": ("packed", *vectors),
            "x.scp": ("indexed", b"behind.ark", b"beside.ark"),
            "enroll.tsv": ("svm", b"e0000-0", b"e0001-0"),
            "background.tsv": ("svm", b"b0-0", b"c0-0"),
            "trials.tsv": ("file", b"e0000-3", b"e0001-3"),
            "scores": ("file", b" 0.5", b" 6.5"),
        }

    def change(self, name):
        path, packed = self.folder / name, name.endswith(".gz")
        path.write_bytes(gzip.decompress(path.read_bytes())) if packed else None
        exchange(path, *self._changes[name][1:])
        path.write_bytes(gzip.compress(path.read_bytes(), mtime=0)) if packed else None

    def figures(self, name, out):
        system = self._changes[name][0]
        experiment = self.experiment | {"systems": {system: self.experiment["systems"][system]}}
        return figures(evalframe.run(experiment, out=self.folder / out, **QUIET).results)


@pytest.mark.parametrize(
    "name", ["vectors.ark", "behind.ark", "x.ark.gz", "x.scp", "enroll.tsv", "background.tsv", "trials.tsv", "scores"]
)
def test_an_input_that_changed_between_runs_is_read_again_even_with_its_old_time(tmp_path, name):
    inputs = Inputs(tmp_path)
    before, status = inputs.figures(name, "out"), (tmp_path / name).stat()
    inputs.change(name)
    os.utime(tmp_path / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != inputs.figures(name, "out") == inputs.figures(name, "fresh")


@contextmanager
def changed_once_keyed(monkeypatch, kind, change):
    """The change comes between the first key of this kind and its blocks."""
    missing_blocks, changes = store.missing_blocks, [change]

    def changing(folder, blocks):
        if folder.name.startswith(kind) and changes:
            changes.pop()()
        return missing_blocks(folder, blocks)

    with monkeypatch.context() as patched, pytest.raises(InputError, match="changed during the run"):
        patched.setattr(store, "missing_blocks", changing)
        yield


@pytest.mark.parametrize(
    ("name", "kind"),
    [("vectors.ark", "archive"), ("behind.ark", "archive"), ("trials.tsv", "lists"), ("scores", "join")],
)
def test_an_input_that_changes_during_a_run_does_not_poison_the_store(tmp_path, monkeypatch, name, kind):
    inputs = Inputs(tmp_path)
    with changed_once_keyed(monkeypatch, kind, lambda: inputs.change(name)):
        inputs.figures(name, "out")
    inputs.change(name)
    assert inputs.figures(name, "out") == inputs.figures(name, "fresh")


def test_a_compressed_archive_that_changes_before_it_is_keyed_does_not_poison_the_store(tmp_path, monkeypatch):
    inputs = Inputs(tmp_path)
    with monkeypatch.context() as patched, pytest.raises(InputError, match="changed during the run"):
        patched.setattr(Pools, "load", lambda pools, load=Pools.load: inputs.change("x.ark.gz") or load(pools))
        inputs.figures("x.ark.gz", "out")
    assert inputs.figures("x.ark.gz", "out") == inputs.figures("x.ark.gz", "fresh")


def test_a_recording_that_is_replaced_during_a_run_does_not_poison_the_store(audio_experiment, monkeypatch):
    folder = audio_experiment.parent
    tests = pl.read_csv(folder / "trials.tsv", separator="\t")["test"].unique().sort()
    recording, other = (folder / f"audio/{utt}.wav" for utt in tests[:2])

    def replace():
        recording.rename(folder / "aside")
        shutil.copy(other, recording)

    with changed_once_keyed(monkeypatch, "features", replace):
        evalframe.run(audio_experiment, out=folder / "out", **QUIET)
    (folder / "aside").replace(recording)  # with its old time, and so its old key
    vectors = evalframe.run(audio_experiment, out=folder / "out", **QUIET).vectors("svc")
    assert (vectors.sel(utt=tests[0]) != vectors.sel(utt=tests[1])).any()


@on_a_folder
def test_lists_that_change_after_they_are_recognized_stop_the_run(scored, monkeypatch):
    with changed_once_keyed(monkeypatch, "lists", lambda: scored.write("a", 2)):
        scored.run()
    (key := scored.folder / "utt2lang").write_text("".join(f"t{test} m{test % 6}\n" for test in range(12)))
    with changed_once_keyed(monkeypatch, "lists", lambda: exchange(key, b"m0", b"m1")):
        scored.run(key=key, task="language")


def test_an_output_folder_that_fills_up_keeps_the_earlier_run(tmp_path, small_disk):
    scored, out = Scored(tmp_path, tmp_path / "store"), small_disk / "out"
    scored.run(out=out)
    earlier = outputs(out)
    for pages in range(5):
        leave_free(small_disk, pages)
        with pytest.raises(DiskFull, match=f"Cannot write to {out}: No space left.*--out"):
            scored.run("ab", out=out)
        assert outputs(out) == earlier and not list(out.glob(".evalframe-*"))
    (small_disk / "filler").unlink()
    assert figures(scored.run("ab", out=out).results) == scored.expected("ab")


@on_a_folder
def test_a_run_removes_only_the_staging_folders_of_dead_runs(scored):
    dead, elsewhere = f"{this_process().split('.')[0]}.99999999.1", f"{'0' * 12}.1.1"
    kept, gone = [f"{this_process()}-old", f"{elsewhere}-new", "notes-old"], [f"{dead}-new", f"{elsewhere}-old"]
    for name in kept + gone:
        (path := scored.folder / f"out/.evalframe-{name}").mkdir(parents=True)
        os.utime(path, (time.time() - 8 * 86400 * name.endswith("old"),) * 2)
    assert {path.name for path in scored.run().folder.glob(".evalframe-*")} == {f".evalframe-{name}" for name in kept}


@pytest.mark.parametrize("moves", range(4))
def test_a_run_that_ends_while_its_files_move_in_leaves_no_mixed_run_and_no_strays(tmp_path, monkeypatch, moves):
    scored, move, allowed = Scored(tmp_path, tmp_path / "store"), shutil.move, iter(range(moves))
    out = scored.run("ab").folder
    with monkeypatch.context() as patched, pytest.raises(StopIteration):
        patched.setattr(shutil, "move", lambda *paths: (next(allowed), move(*paths)))
        scored.run("a")
    with pytest.raises(evalframe.InputError, match="no finished run"):
        evalframe.open_run(out)
    files = {*scored.run("a").index["files"], "run.json"}
    assert {path.name for path in out.iterdir() if not path.name.startswith(".")} == files
