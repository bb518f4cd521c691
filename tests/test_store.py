import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import evalframe
from evalframe import InputError
from evalframe.engine.storage import store
from evalframe.engine.storage.folders import LocalFolder
from evalframe.engine.storage.store import Block, Grid
from tests.protocols import figures, vectors_of
from tests.stores import unpack_run_of_format_2


def run(experiment, **options):
    return evalframe.run(
        experiment, **{"out": experiment.parent / "out", "report": False, "progress": False, **options}
    )


def folders(finished):
    return {path.name for path in (finished.folder / "store").iterdir()}


def new_kinds(before, after):
    return {name.rpartition("-")[0] for name in after - before}


def flip_a_bit(path, keep_time):
    before, content = path.stat(), bytearray(path.read_bytes())
    content[min(40, len(content) - 1)] ^= 1
    path.write_bytes(content)
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def chunks(finished):
    return {path: path.read_bytes() for path in (finished.folder / "store").glob("*/*.zarr/*/c/**/*") if path.is_file()}


def test_a_second_run_computes_nothing_and_a_change_recomputes_only_what_follows(audio_experiment):
    first = run(audio_experiment)
    stored = folders(first)
    again = run(audio_experiment)
    assert again.results["stages"] == {"computed": 0, "reused": first.results["stages"]["computed"]}
    assert again.results["systems"] == first.results["systems"]

    after_cost = folders(run(audio_experiment, overrides={"svc.model.C": 0.001}))
    assert {"models", "scores"} <= new_kinds(stored, after_cost)
    assert not {"features", "glds", "gram"} & new_kinds(stored, after_cost)
    fewer_cepstra = run(audio_experiment, overrides={"svc.features.ceps": 7})
    assert fewer_cepstra.vectors("svc").shape[1] == 680


def test_new_trials_reuse_the_background_and_changed_audio_is_read_again(audio_experiment):
    trials = audio_experiment.parent / "trials.tsv"
    first = run(audio_experiment)
    stored, lines = folders(first), trials.read_text().splitlines()
    gone, changed = lines[1].split("\t")[1], lines[2].split("\t")[1]
    trials.write_text("\n".join(line for line in lines if gone not in line))
    second = run(audio_experiment)
    assert not {"glds-training", "gram", "models"} & new_kinds(stored, folders(second))
    shutil.copy(audio_experiment.parent / f"audio/{gone}.wav", audio_experiment.parent / f"audio/{changed}.wav")
    np.testing.assert_array_equal(
        run(audio_experiment).vectors("svc").sel(utt=changed), first.vectors("svc").sel(utt=gone)
    )


def test_an_archive_is_keyed_by_content(protocol):
    first = protocol.run().scores("svm")
    assert protocol.run().results["stages"]["computed"] == 0
    protocol.vectors["e0000-4"] = protocol.vectors["e0000-5"]
    np.testing.assert_allclose(protocol.run().scores("svm").sel(test="e0000-4"), first.sel(test="e0000-5"), atol=1e-6)


@pytest.mark.parametrize("damage", ["delete", "truncate", "flip", "manifest", "record"])
def test_damage_to_every_artifact_is_repaired(audio_experiment, damage):
    first = run(audio_experiment)
    intact = chunks(first)
    for folder in (path.parent for path in list(first.folder.glob("store/*/manifest.json"))):
        chunk = min(path for path in intact if path.is_relative_to(folder))
        if damage == "delete":
            chunk.unlink()
        elif damage == "truncate":
            chunk.write_bytes(intact[chunk][:-5])
        elif damage == "flip":
            flip_a_bit(chunk, keep_time=False)
        else:
            flip_a_bit(folder / "manifest.json", keep_time=True)
            if damage == "record":
                flip_a_bit(folder / "blocks/0/record.json", keep_time=True)
    repaired = run(audio_experiment)
    assert figures(repaired.results) == figures(first.results)
    assert chunks(repaired) == intact


def test_damage_that_leaves_size_and_time_alone_is_caught_when_read(protocol):
    expected = protocol.run({"svm": {"model": "epsilon-svr"}}, out="clean")
    first = protocol.run()
    for role, chunk in (("background", "vectors/c/0/0"), ("test", "vectors/c/0/0"), ("scores", "score/c/0")):
        flip_a_bit(Path(first.artifacts("svm")[role].folder, "table.zarr", chunk), keep_time=True)
    for read in (lambda: first.scores("svm"), lambda: first.vectors("svm").values):
        with pytest.raises(InputError, match="Run the experiment again"):
            read()
    assert figures(protocol.run({"svm": {"model": "epsilon-svr"}}).results) == figures(expected.results)
    assert protocol.run().scores("svm").notnull().all()


def test_zarr_and_xarray_open_the_store_directly(audio_experiment):
    finished = run(audio_experiment)
    artifacts = finished.artifacts("svc")
    direct = xarray.open_zarr(Path(artifacts["background"].folder, "table.zarr")).vectors
    np.testing.assert_array_equal(direct, finished.vectors("svc", "background"))
    assert list(direct.utt.values) == list(finished.vectors("svc", "background").utt.values)
    assert xarray.open_zarr(Path(artifacts["models"].folder, "table.zarr")).weights.dims == ("model", "dimension")
    for path in (finished.folder / "store").glob("*/*.zarr"):
        assert all(np.shape(array[...]) == array.shape for _, array in zarr.open_group(path, mode="r").arrays())


def test_a_padded_last_chunk_is_valid_zarr_and_the_first_attempt_wins(tmp_path):
    grid, values = Grid("utt", 5, 3), np.arange(10.0).reshape(5, 2)
    for block, rows in enumerate(grid.slices()):
        for offset in (0, 100):
            store.write_block(tmp_path, block, grid, Block({"vectors": values[rows] + offset}), 0)
    assert not (tmp_path / "table.zarr/zarr.json").exists()
    np.testing.assert_array_equal(store.finish(tmp_path, grid, {}).read("vectors"), values)
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "table.zarr")["vectors"][:], values)


def test_a_writer_that_died_after_committing_is_finished_by_the_next(tmp_path, monkeypatch):
    with monkeypatch.context() as dying:
        dying.setattr(LocalFolder, "settle", lambda *_: None)
        store.write_block(tmp_path, 0, Grid(), Block({"score": np.array([4.0])}), 0)
    assert not (tmp_path / "table.zarr").exists()
    assert store.missing_blocks(tmp_path, 1) == []
    assert store.finish(tmp_path, Grid(), {}).read("score") == [4]


def test_runs_that_share_a_store_at_once_agree(audio_experiment):
    folder = audio_experiment.parent
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda name: run(audio_experiment, out=folder / name, store=folder / "shared"), "abc"))
    alone = figures(run(audio_experiment).results)
    assert all(figures(one.results) == alone for one in runs)


def test_a_moved_run_opens_and_a_newer_format_is_refused(protocol):
    scores = protocol.run().scores("svm")
    shutil.copytree(protocol.folder / "out", protocol.folder / "moved", copy_function=shutil.copy)
    shutil.rmtree(protocol.folder / "out")
    xarray.testing.assert_equal(evalframe.open_run(protocol.folder / "moved").scores("svm"), scores)
    assert protocol.run(out="moved").results["stages"]["computed"] == 0
    (protocol.folder / "moved/store" / store.STORE_MARKER).write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="store format 2"):
        protocol.run(out="moved")


def test_a_run_folder_of_format_1_opens_whole(tmp_path):
    """The archive holds a simulated run as release 0.1.0 wrote it, with its export of the fusion."""
    shutil.unpack_archive(Path(__file__).parent / "stored/run-format-1.tar.xz", tmp_path, filter="data")
    old = evalframe.open_run(tmp_path / "out")
    written = json.loads((tmp_path / "out/results.json").read_text())["systems"]
    for entry in written:
        assert {key: old.figures(entry["name"])[key] for key in entry if key != "costs"} | {
            "costs": entry["costs"]
        } == entry
        scores = old.scores(entry["name"])
        assert (
            evalframe.evaluate(scores, scores.target).eer
            == entry["eer"]
            == old.to_xarray().eer.sel(system=entry["name"])
        )
    assert "16.667" in repr(old) and "Hard for every system" in repr(old)
    with pytest.raises(evalframe.InputError, match="Run it again"):
        evalframe.hard(old)
    assert old.vectors("svc", "background").compute().shape == (12, 4)
    for format in ("parquet", "kaldi"):
        exported = evalframe.export(old, system="sum", format=format, out=tmp_path / format)
    assert exported.read_text() == (tmp_path / "out/sum.txt").read_text()
    assert len(list(evalframe.export(old, system="svr", format="libsvm", out=tmp_path / "models").iterdir())) == 3


def test_a_run_folder_of_format_2_opens_whole(tmp_path):
    """The archive holds a simulated run as release 0.5.0 wrote it, with its inputs, an export and a study's figures."""
    unpack_run_of_format_2(tmp_path)
    old = evalframe.open_run(tmp_path / "out")
    for entry in json.loads((tmp_path / "out/results.json").read_text())["systems"]:
        assert entry.items() <= old.figures(entry["name"]).items()
        scores = old.scores(entry["name"])
        assert evalframe.evaluate(scores, scores.target).eer == entry["eer"]
        assert old.per_model(entry["name"]).eer.mean() == pytest.approx(entry["eer_per_model"])
    given = [line.split() for line in (tmp_path / "other.txt").read_text().splitlines()]
    assert old.scores("other").values.tolist() == [float(score) for *_, score in given]
    assert "22.222" in repr(old) and old.hard_trials().sizes == {"trial": 1}
    background = old.vectors("svc", "background").compute()
    raw = np.array([vectors_of(tmp_path / "vectors.ark")[utt] for utt in background.utt.values])
    np.testing.assert_allclose(background, raw - raw.mean(axis=0), atol=1e-6)
    exported = evalframe.export(old, system="sum", format="kaldi", out=tmp_path / "exported")
    assert exported.read_text() == (tmp_path / "sum.txt").read_text()
    assert len(list(evalframe.export(old, system="svc", format="libsvm", out=tmp_path / "models").iterdir())) == 4
    (study,) = evalframe.hard(old, report=False, progress=False).results["hard"]
    (expected,) = json.loads((tmp_path / "study.json").read_text())
    for name in ("per_system", "overlap", "common", "common_targets"):
        assert study[name] == expected[name]


def test_a_run_reuses_the_artifacts_of_release_0_5_as_they_are(tmp_path):
    unpack_run_of_format_2(tmp_path)
    stored = {path: path.read_bytes() for path in tmp_path.glob("out/store/**/*") if path.is_file()}
    before = evalframe.open_run(tmp_path / "out")
    again = run(tmp_path / "experiment.toml")
    assert again.results["stages"]["reused"] >= 3  # the vectors; other keys hold versions of stages and of libraries
    assert {path: path.read_bytes() for path in stored} == stored
    np.testing.assert_allclose(again.scores("sum"), before.scores("sum"), atol=1e-2)
