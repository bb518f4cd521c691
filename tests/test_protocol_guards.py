"""What `init` keeps from training, and what it says when it leaves something out. The corpora are simulated."""

import logging
import os
import shutil
from functools import cache

import polars as pl
import pytest

import evalframe
from evalframe import InputError
from evalframe.corpus.search import resolved
from tests import corpora
from tests.test_protocols import Written


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return cache(lambda layout, **sizes: corpora.simulate(layout, tmp_path_factory.mktemp(layout.__name__), **sizes))


@pytest.fixture
def others(corpus):
    return corpus(corpora.voxceleb, first=20001, speakers=6, lists=False).folder


@pytest.fixture
def init(tmp_path_factory):
    def written(folder, protocol, *background):
        out = tmp_path_factory.mktemp("out")
        return Written(evalframe.init(folder, protocol=protocol, out=out, background=background))

    return written


@pytest.fixture
def without(corpus, tmp_path):
    def copy(layout, glob="nothing"):
        folder = shutil.copytree(corpus(layout).folder, tmp_path / layout.__name__)
        for path in list(folder.rglob(glob)):
            path.unlink()
        return folder

    return copy


def trained_files(written, main="background.tsv"):
    paths = {row["utt"]: (written.folder / row["path"]).resolve() for row in written.rows("manifest.tsv")}
    return {paths[row["utt"]] for name in (main, "cohort.tsv") for row in written.rows(name)}


def test_paths_resolve_as_the_system_resolves_them(tmp_path):
    (tmp_path / "real/deep").mkdir(parents=True)
    (tmp_path / "real/a.wav").touch()
    for link, target in {"folder": "real/deep", "real/b.wav": "a.wav", "c.wav": "real/b.wav", "d.wav": "gone"}.items():
        (tmp_path / link).symlink_to(target)
    names = ["real/a.wav", "folder/../b.wav", "c.wav", "d.wav", "folder/absent.wav", "absent/e.wav"]
    paths = [f"{tmp_path}/{name}" for name in names]
    assert resolved(pl.Series([*paths, None])).to_list() == [*map(os.path.realpath, paths), None]
    assert resolved(pl.Series([None], dtype=pl.String)).to_list() == [None]


@pytest.mark.parametrize("linked", ["corpus", "folders", "files", "nothing"])
def test_no_side_of_a_tested_call_trains_through_links(linked, corpus, init, tmp_path):
    truth, earlier = corpus(corpora.lre05), corpus(corpora.lre03).folder
    tests, folder, source = {path for path, _ in truth.voices}, truth.folder, tmp_path / "source"
    source.mkdir()
    if linked == "folders":
        (source / "english").symlink_to(folder)
    elif linked == "files":
        (source / "english").mkdir()
        for at, path in enumerate(tests):
            (source / f"english/{at}.sph").symlink_to(path)
    else:
        rows = [(f"u{at}", path, "english") for at, path in enumerate(tests)]
        corpora.Truth(source).text("all.tsv", [("utt", "path", "language"), *rows], "\t")
        source /= "all.tsv"
    if linked == "corpus":
        (folder := tmp_path / "links").mkdir()
        (folder / "release").symlink_to(truth.folder)
    trained = trained_files(init(folder, "lre05", earlier, source), "enroll.tsv")
    assert trained and not trained & tests


@pytest.mark.parametrize("is_cut", [False, True])
def test_an_evaluated_file_and_its_speaker_do_not_train_under_other_names(is_cut, corpus, others, init, tmp_path):
    truth, data = corpus(corpora.sre16), corpora.Truth(tmp_path / "data")
    data.audio("more.wav", "e100")
    voices = {path: voice for (path, _), voice in (truth.voices | data.voices).items() if voice.startswith("e")}
    data.text("wav.scp", [(f"r{at}", path) for at, path in enumerate(voices)])
    data.text("utt2spk", [(f"{'ru'[is_cut]}{at}", f"other-{voice}") for at, voice in enumerate(voices.values())])
    if is_cut:
        data.text("segments", [(f"u{at}", f"r{at}", 0.1, 0.7) for at in range(len(voices))])
    trained = trained_files(init(truth.folder, "sre16", others, data.folder))
    assert trained and not trained & voices.keys()


def test_the_other_side_of_an_evaluated_speakers_call_may_train(corpus, init, tmp_path):
    truth = corpus(corpora.sre08)
    rows = [
        (f"u{at}", path, side, f"s{at}") for at, (path, side) in enumerate(truth.voices) if "short" in path.parent.name
    ]
    corpora.Truth(tmp_path).text("all.tsv", [("utt", "path", "side", "speaker"), *rows], "\t")
    written = Written(init(truth.folder, "sre08", tmp_path / "all.tsv").folder / "experiment.toml", truth)
    voices = written.voices("background.tsv") | written.voices("cohort.tsv")
    assert len(voices) == 48 and all(voice.startswith("stranger") for voice in voices)


@pytest.mark.parametrize("column", ["call", "call_id", "no column", "no manifest"])
def test_an_evaluated_call_does_not_train(column, corpus, init, tmp_path):
    calls, rows = corpora.Truth(tmp_path / "calls"), [("utt", "path", "language", column)]
    for at, call in enumerate(["500_Hindi0", "unheard"]):
        calls.audio(name := f"Hindi/{call if column.startswith('no') else at}.sph", "hindi")
        rows.append((f"u{at}", name, "Hindi", call))
    calls.text("all.tsv", rows, "\t")
    source = calls.folder if column == "no manifest" else calls.folder / "all.tsv"
    written = init(corpus(corpora.lre05).folder, "lre05", corpus(corpora.lre03).folder, source)
    assert [path in trained_files(written, "enroll.tsv") for path, _ in calls.voices] == [False, True]


def test_models_that_no_list_enrols_are_counted_and_a_lost_gender_is_named(corpus, without, others, init):
    whole = init(corpus(corpora.sre06).folder, "sre06", others).comments
    assert "Left out 1 trial of 1 model in no 1conv4w.trn" in whole and "are missing" not in whole
    half = init(without(corpora.sre06, "female/1conv4w.trn"), "sre06", others).comments
    assert "Left out 145 trials of 13 models" in half and "female speakers are missing" in half


def test_the_error_lists_of_sre06_are_applied(corpus, without, others, init):
    folder, trials = without(corpora.sre06), {one[:2] for one in corpus(corpora.sre06).trials["eval"]}
    (bad_model, _), (model, test) = min(trials), max(trials)
    bad_test = min(one for own, one in trials if own == model)
    errors = corpora.Truth(folder)
    errors.text("model-errors-v2.txt", [f"# {model}", "", bad_model.upper()])
    errors.text("testseg-errors-v5.txt", [f"{bad_test} x M0000", f"{test}\tm1 {model.upper()} # m0000"])
    written = init(folder, "sre06", others)
    left = {one for one in trials if one[0] != bad_model and one[1] != bad_test and one != (model, test)}
    assert {(row["model"], row["test"]) for row in written.rows("trials.tsv")} == left
    assert "12 trials that model-errors-v2.txt" in written.comments
    errors.text("model-errors-v2.txt", ["# none"])
    errors.text("testseg-errors-v5.txt", ["# none"])
    assert len(init(folder, "sre06", others).rows("trials.tsv")) == len(trials)
    errors.text("model-errors-v3.txt", [model])
    with pytest.raises(InputError, match="list of errors could be any of"):
        init(folder, "sre06", others)


def test_invented_names_beside_a_background_are_warned_of(corpus, without, others, init):
    named, unnamed = corpus(corpora.sre08).folder, without(corpora.sre08, "*.model.key")
    assert "unnoticed" not in init(named, "sre08", others).comments + init(unnamed, "sre08").comments
    assert "No table names the speaker of 48 evaluated recordings" in init(unnamed, "sre08", others).comments
    assert "speaker of 48 training recordings" in init(corpus(corpora.sre06).folder, "sre06", unnamed).comments


@pytest.mark.parametrize("rows_kept", [0, -1])
def test_no_phone_match_is_made_up(rows_kept, without, init):
    folder = without(corpora.sre16, "nothing" if rows_kept else "*eval_enrollment_segment_key.tsv")
    for key in folder.rglob("*eval_enrollment_segment_key.tsv"):
        key.write_text("".join(key.read_text().splitlines(keepends=True)[:rows_kept]))
    written = init(folder, "sre16")
    assert "phone_num_match" not in written.rows("trials.tsv")[0] and "cost.equalize=[]" in written.comments
    with pytest.raises(InputError, match=r"has no .*phone_num_match"):
        evalframe.check(written.folder / "experiment.toml")
    assert evalframe.check(written.folder / "experiment.toml", overrides={"protocol.cost.equalize": []}).sets


def test_corpora_known_to_share_speakers_are_warned_of(corpus, others, init):
    sitw, voxceleb = corpus(corpora.sitw).folder, corpus(corpora.voxceleb).folder
    assert "60 of SITW's speakers" in init(sitw, "sitw", voxceleb).comments
    assert "60 of VoxCeleb1's speakers" in init(voxceleb, "voxceleb1", sitw).comments
    assert (
        "VoxCeleb2's test part" in init(sitw, "sitw", corpus(corpora.voxceleb, first=1001, lists=False).folder).comments
    )
    assert "looks like" not in init(sitw, "sitw", others).comments


@pytest.mark.parametrize("has_background", [False, True])
def test_a_users_where_narrows_each_duration(has_background, corpus, init):
    written = init(corpus(corpora.lre05).folder, "lre05", *[corpus(corpora.lre03).folder] * has_background)
    overrides = {"protocol.where": "call like '%0'"}
    assert [one["trials"] for one in evalframe.check(written.folder / "experiment.toml", overrides=overrides).sets] == [
        49
    ] * 3
    for name, keys in written.sets.items():
        durations = {row["duration"] for row in written.rows(keys.get("trials") or keys["enroll"])}
        assert durations == {name.partition("s")[0]}


def test_the_header_names_the_key(corpus, without, init):
    assert "is veri_test2.txt." in init(corpus(corpora.voxceleb).folder, "voxceleb1-o").comments
    assert "is veri_test.txt." in init(without(corpora.voxceleb, "veri_test2.txt"), "voxceleb1-o").comments


def test_a_background_is_logged_once_and_its_unread_files_are_counted(corpus, others, init, tmp_path, caplog):
    mixed = shutil.copytree(others, tmp_path / "mixed")
    (mixed / "dev/wav/id20001").rename(mixed / "dev/wav/reader")
    with caplog.at_level(logging.INFO, "evalframe"):
        written = init(corpus(corpora.sre08).folder, "sre08", mixed)
    assert "leaves out 3 of its 18 audio files: dev/wav/reader" in written.comments
    assert [text for text in caplog.messages if "Found" in text] == [f"Found 15 recordings as id?????/*/* in {mixed}."]
