"""`evalframe store`: what it lists, what it removes, and above all what it leaves."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import evalframe
from evalframe import InputError
from evalframe.api.housekeeping import store
from evalframe.engine.storage import cleaning, usage
from evalframe.engine.storage.folders import LocalFolder
from evalframe.engine.storage.scratch import scratch_folder
from evalframe.engine.storage.store import Block, Grid, finish, open_store, write_block
from evalframe.engine.storage.usage import in_use
from tests import stores
from tests.protocols import command, figures
from tests.stores import QUIET, Scored, on_a_folder, unpack_run_of_format_2

scored, small_disk = stores.scored, stores.small_disk

ELSEWHERE = f"{'0' * 12}.1.1-{'a' * 32}"  # a job on another machine


def named(where, status, **options):
    return {one["name"] for one in store(where, **options).results["items"] if one["status"] == status}


def states(where):
    return [one["state"] for one in store(where).results["runs"]]


def clean(where, **options):
    return store(where, clean=True, **options).results["removed"]["files"]


def unreferenced(where):
    """The names of three new artifacts that no job has claimed."""
    root, names = open_store(where), [f"numbers-{digit * 32}" for digit in "123"]
    for name in names:
        write_block(root / name, 0, Grid(), Block({"one": np.ones(1)}), 0)
        finish(root / name, Grid(), {})
    return names


def age(folder, seconds):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (time.time() - seconds,) * 2)


def test_a_rerun_releases_what_it_no_longer_needs_and_nothing_else(scored):
    scored.run("b")
    scored.run("a")
    before, names = store(scored.store).results, scored.names()
    assert sum(one["files"] for one in before["kinds"]) == len([one for one in names if "evalframe-" not in one])
    sizes = [one.size for one in scored.files.walk() if "evalframe-" not in one.name]
    assert sum(one["bytes"] for one in before["kinds"]) == sum(sizes)
    assert {one["kind"] for one in before["kinds"] if one["status"] == "unreferenced"} >= {"scores", "join", "figures"}
    assert [(one["folder"], one["state"]) for one in before["runs"]] == [(str(scored.folder / "out"), "finished")]
    assert scored.names() == names

    assert clean(scored.folder / "out") == before["removable"]["files"] == len(names) - len(scored.names())
    assert scored.run("a").results["stages"]["computed"] == 0


@on_a_folder
def test_the_command_prints_tables_or_json(scored):
    scored.run("b")
    finished = scored.run("a")
    listed = command("store", finished.folder)
    assert "unreferenced" in listed.stdout and "--clean would remove" in listed.stdout
    cleaned = json.loads(command("store", scored.store, "--clean", "--json").stdout)
    assert cleaned["removed"]["bytes"] and {one["status"] for one in cleaned["kinds"]} == {"referenced"}
    seconds = {one["kind"]: one["cpu_seconds"] for one in cleaned["kinds"]}
    assert seconds["join"] == pytest.approx(finished.figures("a")["cpu_seconds"]["join"], abs=1e-3)
    with pytest.raises(InputError, match="neither a store nor a run"):
        clean(scored.folder)
    assert not (scored.folder / usage.USAGE).exists()


@on_a_folder
def test_a_run_that_is_moved_away_or_deleted_is_kept_until_it_is_forgotten(scored):
    out, moved = scored.run("a").folder, scored.folder / "moved"
    out.rename(moved)
    scored.run("b")
    assert states(scored.store) == ["finished", "missing"] and clean(scored.store) == 0
    assert named(scored.store, "unreferenced", forget=out) and clean(scored.store) == 0  # only shown
    assert clean(scored.store, keep=moved, forget=out) == 0
    assert states(scored.store) == ["finished"] * 2 and evalframe.open_run(moved).scores("a").size == 72
    with pytest.raises(InputError, match="still holds a run"):
        clean(scored.store, forget=moved)
    with pytest.raises(InputError, match="Did you mean 'missing'"):
        clean(scored.store, forget="mising")
    shutil.rmtree(moved)
    assert clean(scored.store) == 0 < clean(scored.store, forget="missing")
    assert scored.run("b").results["stages"]["computed"] == 0


def test_a_copy_with_its_store_inside_stands_alone(tmp_path):
    scored = Scored(tmp_path, tmp_path / "out/store")
    shutil.copytree(scored.run("a").folder, tmp_path / "copy")
    assert clean(tmp_path / "copy/store") == 0 and states(tmp_path / "copy") == ["finished"]
    scored.run("b", out="copy", store=None)
    assert clean(tmp_path / "copy") > 0 == clean(tmp_path / "out")
    with pytest.raises(InputError, match="does not use the store"):
        store(tmp_path / "out", keep=tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy/store" / usage.USAGE)
    clean(tmp_path / "copy/store")
    assert evalframe.open_run(tmp_path / "copy").scores("b").size == 72


@on_a_folder
def test_a_study_adds_to_its_run_s_references(scored):
    out = scored.run("ab").folder
    evalframe.hard(out, at_least=1, out=scored.folder / "study", **QUIET)
    evalframe.hard(out, **QUIET)
    assert clean(scored.store) == 0
    shutil.rmtree(out)
    clean(scored.store, forget=out)
    assert evalframe.open_run(scored.folder / "study").hard_trials().sizes["trial"]
    assert scored.run("ab").results["stages"]["computed"] == 0


def test_the_artifacts_of_release_0_5_go_only_when_asked(tmp_path):
    unpack_run_of_format_2(tmp_path)
    old, root = evalframe.open_run(tmp_path / "out"), tmp_path / "shared"
    (tmp_path / "out/store").rename(root)
    (tmp_path / "out/run.json").write_text(json.dumps(old.index | {"store": str(root)}))
    older = named(root, "older")
    evalframe.run(tmp_path / "experiment.toml", out=tmp_path / "new", store=root, **QUIET)  # it reuses some
    Scored(tmp_path, root).run(out="new")
    clean(root, forget=["missing", "stopped", "unsaved"])
    assert named(root, "older") == older and len(older) == 28 and "--forget older" in repr(store(root))
    assert clean(root, keep=tmp_path / "out", forget="older") > 0 == clean(root, forget="older")
    old = evalframe.open_run(tmp_path / "out")
    exported = evalframe.export(old, system="sum", format="kaldi", out=tmp_path / "exported")
    assert exported.read_text() == (tmp_path / "sum.txt").read_text()
    assert old.vectors("svc").compute().size and evalframe.hard(old, **QUIET).hard_trials().sizes["trial"]


@on_a_folder
def test_a_run_with_no_folder_is_kept_while_its_process_lives_or_for_some_days(scored):
    unsaved, runs = scored.run(out=None), Path(scored.store, usage.RUNS)
    age(runs, 8 * 86400)
    assert states(scored.store) == ["unsaved"] and clean(scored.store) == 0 and unsaved.scores("a").size == 72
    next(runs.iterdir()).rename(runs / ELSEWHERE)
    age(runs, 6 * 86400)
    assert clean(scored.store) == 0
    age(runs, 8 * 86400)
    assert clean(scored.store) and scored.names() == ["evalframe-store.json"]


KILLED = """
import os, sys, evalframe
from pathlib import Path
rename = Path.rename
Path.rename = lambda path, to: os._exit(9) if to.parts[-3].startswith("scores") else rename(path, to)
evalframe.eval(sys.argv[1] + "/a", key=sys.argv[1] + "/key", store=sys.argv[1] + "/store")
"""


@on_a_folder
def test_a_killed_run_loses_its_scratch_and_attempts_and_keeps_its_blocks(scored):
    assert subprocess.run([sys.executable, "-c", KILLED, scored.folder]).returncode == 9
    assert states(scored.store) == ["stopped"] and named(scored.store, "abandoned")
    assert [name for name in scored.names() if "attempt-" in name]
    clean(scored.store)
    assert not [name for name in scored.names() if "attempt-" in name or "scratch-" in name]
    shutil.copytree(scored.store, copy := scored.folder / "copy")
    assert clean(copy, forget="stopped") and store(copy).results["items"] == store(copy).results["runs"] == []
    again = scored.run()
    assert again.results["stages"]["reused"] >= 4 and figures(again.results) == scored.expected()


def test_a_running_job_keeps_its_claims_and_its_scratch(scored):
    wanted, *others = unreferenced(scored.store)
    with in_use(root := open_store(scored.store)) as job, scratch_folder(root) as space:
        job.claim(wanted)
        held = space.hold({"one": np.ones(1)})
        left = {one["name"] for one in store(scored.store, clean=True, forget="stopped").results["items"]}
        assert wanted in left and not left & {*others} and held.read(["one"])["one"] == 1


@on_a_folder
def test_a_job_on_another_machine_is_judged_by_its_lease_and_the_store_s_clock(scored, monkeypatch):
    monkeypatch.setattr(usage, "RENEW_SECONDS", 0.01)
    monkeypatch.setattr("evalframe.support.processes._name", lambda pid: ELSEWHERE.partition("-")[0])
    with in_use(root := open_store(scored.store)), scratch_folder(root) as space:
        age(root, 3600)
        while next(root.glob(f"{usage.JOBS}/*/lease")).stat().st_mtime < time.time() - 60:
            time.sleep(0.01)
        with monkeypatch.context() as patched:
            patched.setattr(time, "time", lambda now=time.time: now() + 3600)
            clean(root)
            assert states(root) == ["running"] and space.folder.exists()
        monkeypatch.setattr(LocalFolder, "now", lambda folder: time.time() + 3600)
        clean(root)
        assert states(root) == ["stopped"] and not space.folder.exists()


@on_a_folder
def test_a_job_waits_for_a_cleaner_that_has_already_chosen(scored, monkeypatch):
    scored.run("b")
    scored.run("a")
    waste, waiting, jobs = cleaning.Needs.waste, threading.Event(), []
    monkeypatch.setattr(usage.log, "info", lambda text, *_: text.startswith("Waiting") and waiting.set())

    def with_a_job_starting(needs, item):
        if not jobs:
            jobs.append(pool.submit(scored.run, "b", out="late"))
            assert waiting.wait(30)
        return waste(needs, item)

    monkeypatch.setattr(cleaning.Needs, "waste", with_a_job_starting)
    with ThreadPoolExecutor(1) as pool:
        assert clean(scored.store)
    assert figures(jobs[0].result().results) == scored.expected("b") and jobs[0].result().scores("b").size == 72


@on_a_folder
def test_runs_beside_a_cleaner_that_never_stops(scored, monkeypatch):
    monkeypatch.setattr(cleaning, "ROUND_SECONDS", 0)
    for module in (usage, cleaning):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.002)
    expected, done, removed = {name: scored.expected(name) for name in "ab"}, threading.Event(), []

    def keep_cleaning():
        while not done.wait(0.02):
            removed.append(clean(scored.store))

    open_store(scored.store)
    with ThreadPoolExecutor(2) as pool:
        cleaners = [pool.submit(keep_cleaning) for _ in range(2)]
        try:
            for name in "abab":
                finished = scored.run(name)
                assert figures(finished.results) == expected[name] and finished.scores(name).size == 72
        finally:
            done.set()
    assert [one.result() for one in cleaners] == [None] * 2 and sum(removed)


@on_a_folder
def test_a_dead_cleaner_holds_no_job_up_and_a_damaged_note_stops_cleaning(scored):
    scored.run("b")
    scored.files.write(f"{usage.CLEANERS}/{ELSEWHERE}", b"")
    age(Path(scored.store, usage.CLEANERS), 3600)
    out = scored.run("a").folder
    next(Path(scored.store, usage.RUNS).iterdir()).write_text("{")
    with pytest.raises(InputError, match="--forget damaged"):
        clean(scored.store)
    assert clean(scored.store, keep=out, forget="damaged") and evalframe.open_run(out).scores("a").size == 72
    assert not [name for name in scored.names() if usage.CLEANERS in name]


def test_what_is_not_evalframe_s_stays(scored):
    inhabited, *_ = unreferenced(scored.store)
    mine = ["notes.txt", "scratch-pad/x", f"data-{'0' * 32}/x", f"scratch-{'0' * 32}/x", f"{inhabited}/notes.txt"]
    for name in mine:
        scored.files.write(name, b"mine")
    if isinstance(scored.files, LocalFolder):
        (scored.folder / "far/blocks").mkdir(parents=True)
        Path(scored.store, link := f"link-{'0' * 32}").symlink_to(scored.folder / "far")
        mine.append(link)
    assert clean(scored.store, forget=cleaning.FORGETTABLE)
    assert {*mine} <= {*scored.names()} and named(scored.store, "foreign") == {name.split("/")[0] for name in mine}


def test_a_read_only_store_is_reused_and_listed(tmp_path, small_disk, caplog):
    scored = Scored(tmp_path, small_disk / "store")
    scored.run()
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert figures(scored.run(out="reader").results) == scored.expected() and "read-only" in caplog.text
    assert named(scored.store, "referenced")
    with pytest.raises(InputError, match="Read-only file system"):
        clean(scored.store)
    with pytest.raises(PermissionError, match=f"Cannot write to {scored.store}"):
        scored.run("b")
