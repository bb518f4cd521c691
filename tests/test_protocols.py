"""The shipped protocols, on miniature simulated corpora and on real lists."""

import gzip
import json
import shutil
import tomllib
from functools import cache
from itertools import product
from pathlib import Path

import polars as pl
import pytest

import evalframe
from evalframe import InputError
from evalframe.corpus import speakers
from evalframe.experiment.studies import shipped_protocols
from evalframe.formats.opening import open_trials
from tests import corpora
from tests.protocols import command

SMALL = {"glds.vectors.degree": 2, "glds.features.compensate": [], "glds.features.ceps": 7}
LRE_TRIALS = ("trials-30s.tsv", "trials-10s.tsv", "trials-3s.tsv")
# A protocol's corpus, its sets with the parts that they come from, and the priors of its cost.
SPEAKER_PROTOCOLS = {
    "sre06": (corpora.sre06, {"reduced": "eval"}, [0.01]),
    "sre08": (corpora.sre08, {"reduced": "eval"}, [0.01]),
    "sre10": (corpora.sre10, {"reduced": "coreext"}, [0.001]),
    "sre16": (corpora.sre16, {None: "eval"}, [0.01, 0.005]),
    "sre18": (corpora.sre18, {None: "eval"}, [0.01, 0.005, 0.05]),
    "sre19": (corpora.sre19, {"reduced": "eval"}, [0.01, 0.005]),
    "sre21": (corpora.sre21, {None: "eval"}, [0.01, 0.05]),
    "sre24": (corpora.sre24, {None: "eval"}, [0.01, 0.005]),
    "sitw": (corpora.sitw, {None: "eval"}, [0.01]),
    "voxceleb1-o": (corpora.voxceleb, {None: "o"}, [0.01]),
    "voxceleb1-h": (corpora.voxceleb, {None: "h"}, [0.01]),
    "voxceleb1-e": (corpora.voxceleb, {"reduced": "e"}, [0.01]),
    "voxceleb1": (corpora.voxceleb, {"o-reduced": "o", "e-reduced": "e", "h-reduced": "h"}, [0.01]),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return cache(lambda layout, **sizes: corpora.simulate(layout, tmp_path_factory.mktemp(layout.__name__), **sizes))


@pytest.fixture
def other_speakers(corpus):
    return corpus(corpora.voxceleb, first=20001, speakers=6, lists=False)


class Written:
    """The files of `init`, read without evalframe, and whose voice each id leads to."""

    def __init__(self, experiment, *truths):
        self.folder, self.tables = experiment.parent, tomllib.loads(experiment.read_text())
        self.comments = " ".join(line[2:] for line in experiment.read_text().splitlines() if line.startswith("#"))
        voices = {key: voice for truth in truths for key, voice in truth.voices.items()}
        self.voice = {
            row["utt"]: voices.get(((self.folder / row["path"]).resolve(), 1 + (row.get("side") == "b")))
            for row in self.rows("manifest.tsv")
        }
        own = self.tables.get("sets", {None: {}})
        self.sets = {name: self.tables["protocol"] | keys for name, keys in own.items()}

    def rows(self, name):
        return pl.read_csv(self.folder / name, separator="\t", infer_schema=False).to_dicts()

    def voices(self, name):
        return {self.voice[row["utt"]] for row in self.rows(name)}

    def trials(self, name):
        """Checks each label against the voices on its two sides, and returns the trials and those voices."""
        keys, trials, heard = self.sets[name], set(), set()
        enrolled = {row["model"]: row["utt"] for row in self.rows(keys["enroll"])} if "enroll" in keys else {}
        for row in self.rows(keys["trials"]):
            test = row["test"] + (f":{row['side']}" if "side" in row else "")
            pair = self.voice[enrolled.get(row["model"], row["model"])], self.voice[test]
            assert (pair[0] == pair[1]) == (row["label"] in ("target", "tgt", "1"))
            trials.add((row["model"], row["test"].removeprefix("audio/").partition(".")[0], pair[0] == pair[1]))
            heard |= {*pair}
        assert not any(voice.startswith("stranger") for voice in heard)
        return trials, heard


def run(experiment):
    return evalframe.run(
        experiment, out=experiment.parent / "run", overrides=SMALL, report=False, progress=False
    ).results


def test_every_protocol_is_tested():
    assert {*shipped_protocols()} == {*SPEAKER_PROTOCOLS, "librispeech", "lre03", "lre05"}


@pytest.mark.parametrize("name", SPEAKER_PROTOCOLS)
def test_a_corpus_alone_gives_figures_from_speakers_that_never_trained(name, corpus, tmp_path):
    layout, sets, priors = SPEAKER_PROTOCOLS[name]
    truth = corpus(layout)
    experiment = evalframe.init(truth.folder, protocol=name, out=tmp_path)
    written, results = Written(experiment, truth), run(experiment)
    background, cohort = written.voices("background.tsv"), written.voices("cohort.tsv")
    assert len(background) >= 2 and len(cohort) >= 2 and not background & cohort
    assert [entry["set"] for entry in results["systems"]] == list(sets)
    for entry, (set_name, part) in zip(results["systems"], sets.items(), strict=True):
        trials, heard = written.trials(set_name)
        assert not heard & (background | cohort)
        is_reduced = "reduced" in (set_name or "")
        assert trials <= truth.trials[part] if is_reduced else trials == truth.trials[part]
        assert is_reduced == ("do not compare with published ones" in written.comments)
        assert (entry["trials"], entry["targets"]) == (len(trials), sum(trial[2] for trial in trials))
        assert [cost["p_target"] for cost in entry["costs"]] == priors
        assert {cost["c_miss"] for cost in entry["costs"]} == {10 if name in ("sre06", "sre08") else 1}
        assert entry["eer"] < 0.5
    assert not [text for text in results["warnings"] if "bias" in text or "pooled" in text]


@pytest.mark.parametrize("name", SPEAKER_PROTOCOLS)
def test_with_a_background_every_trial_of_every_part_counts(name, corpus, other_speakers, tmp_path):
    layout, sets, _ = SPEAKER_PROTOCOLS[name]
    truth = corpus(layout)
    experiment = evalframe.init(truth.folder, protocol=name, out=tmp_path, background=other_speakers.folder)
    written = Written(experiment, truth, other_speakers)
    parts = [*sets.values(), *{"dev"} & truth.trials.keys()]
    assert list(written.sets) == (parts if len(parts) > 1 else [None])
    training = written.voices("background.tsv") | written.voices("cohort.tsv")
    assert {*other_speakers.voices.values()} <= training
    for set_name, part, size in zip(written.sets, parts, evalframe.check(experiment).sets, strict=True):
        trials, heard = written.trials(set_name)
        assert trials == truth.trials[part] and size["trials"] == len(trials) and not heard & training


@pytest.mark.parametrize(("name", "count"), [("sre08", 8), ("sre10", 9)])
def test_common_conditions_and_genders_are_reported(name, count, corpus, other_speakers, tmp_path):
    folder = corpus(SPEAKER_PROTOCOLS[name][0]).folder
    (entry,) = run(evalframe.init(folder, protocol=name, out=tmp_path, background=[other_speakers.folder]))["systems"]
    names = ["gender = f", "gender = m", *(f"cc{number}" for number in range(1, count + 1))]
    assert {row["name"]: row["trials"] for row in entry["conditions"]} == dict.fromkeys(names, entry["trials"] / 2)


def test_the_partitions_of_sre16_follow_from_its_metadata(corpus, tmp_path):
    truth = corpus(corpora.sre16)
    written = Written(evalframe.init(truth.folder, protocol="sre16", out=tmp_path), truth)
    takes, enrolment = {take.name: take for take in corpora.takes("e", 8, 5)}, written.rows("enroll.tsv")
    for row in (rows := written.rows("trials.tsv")):
        own, test = [takes[one["utt"][:-2]] for one in enrolment if one["model"] == row["model"]], takes[row["test"]]
        assert row["phone_num_match"] == "NY"[own[0].speaker == test.speaker and test.number != 4]
        assert (int(row["num_enroll_segs"]), row["gender"]) == (len(own), own[0].gender)
        assert row["language"] == ("yue" if own[0].speaker < "e104" else "tgl")
    assert {row["num_enroll_segs"] for row in rows} == {"1", "3"}
    assert "No speaker is known for 6 training recordings" in written.comments


def test_librispeech_tests_other_chapters_and_trains_on_its_training_part(corpus, tmp_path):
    truth = corpus(corpora.librispeech)
    experiment = evalframe.init(truth.folder, protocol="librispeech", out=tmp_path / "all")
    written = Written(experiment, truth)
    assert written.voices("background.tsv") | written.voices("cohort.tsv") == {str(number) for number in range(27, 33)}
    assert [(one["set"], one["trials"], one["targets"]) for one in run(experiment)["systems"]] == [
        ("test", 32, 8),
        ("dev", 32, 8),
    ]
    for name, first in (("test", 19), ("dev", 23)):
        trials, heard = written.trials(name)
        assert heard == {str(first + at) for at in range(4)}
        enrolled = {Path(row["utt"]).parent for row in written.rows(f"enroll-{name}.tsv")}
        assert not enrolled & {Path(test).parent for _, test, _ in trials}
    assert {(row["speaker"], row["gender"]) for row in written.rows("manifest.tsv")} >= {("19", "f"), ("20", "m")}

    folder = truth.folder / "LibriSpeech"
    alone = evalframe.init(
        folder / "dev-clean", protocol="librispeech", out=tmp_path, background=folder / "train-clean-100"
    )
    assert list(Written(alone).sets) == ["dev"] and "lacks the part 'test'" in Written(alone).comments


def assert_languages(written, *names):
    for name in names:
        assert all(written.voice[row["utt"]] == row["language"] for row in written.rows(name))


def test_lre03_is_a_closed_set_trained_on_1996(corpus, tmp_path):
    truth = corpus(corpora.lre03)
    experiment = evalframe.init(truth.folder, protocol="lre03", out=tmp_path)
    written, results = Written(experiment, truth), run(experiment)
    assert_languages(written, *LRE_TRIALS, "enroll.tsv", "cohort.tsv")
    paths = {row["utt"]: row["path"] for row in written.rows("manifest.tsv")}
    training = [paths[row["utt"]] for name in ("enroll.tsv", "cohort.tsv") for row in written.rows(name)]
    assert len({*training}) == len(training) == 48 and all("lid96" in path for path in training)
    assert "3 tests in russian" in written.comments
    sizes = [(one["set"], one["trials"], one["targets"], one["costs"][0]["p_target"]) for one in results["systems"]]
    assert sizes == [(name, 144, 12, 0.5) for name in ("30s", "10s", "3s")]
    assert all(one["cavg"] is not None for one in results["systems"])


def test_lre05_alone_is_cross_validated_by_call(corpus, tmp_path):
    truth = corpus(corpora.lre05)
    experiment = evalframe.init(truth.folder, protocol="lre05", out=tmp_path)
    written, results = Written(experiment, truth), run(experiment)
    assert evalframe.check("language-systems", protocol=experiment, overrides={"wide-sdc-ivector.vectors.rank": 8}).sets
    assert_languages(written, "enroll.tsv", "enroll-30s.tsv", "enroll-10s.tsv", "enroll-3s.tsv")
    assert "do not compare with published ones" in written.comments and written.tables["protocol"]["fold_by"] == "call"
    sizes = [(one["set"], one["trials"], one["targets"]) for one in results["systems"]]
    assert sizes == [(f"{seconds}s-folds", 147, 21) for seconds in (30, 10, 3)]
    assert not [text for text in results["warnings"] if "bias" in text]


def test_lre05_trains_on_earlier_evaluations_and_on_folders_of_calls(corpus, tmp_path):
    truth, earlier, calls = corpus(corpora.lre05), corpus(corpora.lre03), corpora.Truth(tmp_path / "calls")
    calls.audio("Mandarin.Taiwan/train/call.sph", "mandarin", "a")
    background = [earlier.folder, calls.folder, truth.folder]
    experiment = evalframe.init(truth.folder, protocol="lre05", out=tmp_path / "out", background=background)
    written = Written(experiment, truth, earlier, calls)
    training = written.rows("enroll.tsv") + written.rows("cohort.tsv")
    assert len(training) == 7 * (4 + 1) + 2
    assert [row["language"] for row in training if "call" in row["utt"]] == ["mandarin"] * 2
    assert_languages(written, *LRE_TRIALS, "further-languages.tsv")
    assert written.voices("further-languages.tsv") == {"arabic", "farsi", "french", "german", "russian", "vietnamese"}
    sizes = evalframe.check(experiment, overrides={"protocol.t_cohort": "further-languages.tsv"}).sets
    assert [(one["set"], one["trials"]) for one in sizes] == [("30s", 147), ("10s", 147), ("3s", 147)]
    with pytest.raises(InputError, match=r"no speech in english, hindi.*Its languages are: mandarin"):
        evalframe.init(truth.folder, protocol="lre05", out=tmp_path / "other", background=calls.folder)


def test_another_evaluation_a_manifest_or_a_plain_folder_can_train(corpus, tmp_path):
    truth, earlier, plain = corpus(corpora.sitw), corpus(corpora.sre10), corpora.Truth(tmp_path / "plain")
    for speaker, take in product(("p", "q", "r", "s"), range(2)):
        plain.audio(f"{speaker}/{take}.wav", speaker)
    rows = [
        (f"u{at}", path.relative_to(plain.folder), voice) for at, ((path, _), voice) in enumerate(plain.voices.items())
    ]
    plain.text("all.tsv", ["utt path speaker", *rows])
    for at, (source, own) in enumerate(
        [(earlier.folder, earlier), (plain.folder, plain), (plain.folder / "all.tsv", plain)]
    ):
        written = Written(evalframe.init(truth.folder, protocol="sitw", out=tmp_path / str(at), background=source), own)
        rows = written.rows("background.tsv") + written.rows("cohort.tsv")
        assert len(rows) == len({path for path, _ in own.voices})
        assert all(written.voice[row["utt"]] == row["speaker"] for row in rows)


def test_the_evaluated_corpus_as_its_own_background_trains_nothing(corpus, tmp_path):
    folder = corpus(corpora.sre08).folder
    with pytest.raises(InputError, match="needs 4 speakers who are not evaluated"):
        evalframe.init(folder, protocol="sre08", out=tmp_path, background=folder)


@pytest.mark.parametrize("seed", range(5))
def test_without_named_speakers_no_held_out_voice_is_tested(seed, corpus, tmp_path):
    truth = corpus(corpora.sre08)
    layout = tmp_path / "mine.toml"
    layout.write_text(shipped_protocols()["sre08"].read_text().replace("*short2.model.key", "absent"))
    written = Written(evalframe.init(truth.folder, protocol=layout, out=tmp_path, seed=seed), truth)
    training, (_, heard) = written.voices("background.tsv") | written.voices("cohort.tsv"), written.trials("reduced")
    assert (len(training), len(heard)) == (4, 8) and not training & heard


def test_a_long_training_list_is_capped_by_whole_speakers(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(speakers, "MAX_BACKGROUND", 6)
    truth = corpus(corpora.voxceleb)
    written = Written(evalframe.init(truth.folder, protocol="voxceleb1-o", out=tmp_path), truth)
    assert (len(written.voices("background.tsv")), len(written.rows("training.tsv"))) == (2, 18)
    assert "protocol.background=training.tsv" in written.comments


def test_letter_case_depth_gzip_and_copies_do_not_matter(corpus, tmp_path):
    truth = corpus(corpora.sre08)
    for path in filter(Path.is_file, truth.folder.rglob("*")):
        moved = tmp_path / "disk" / path.parent.name.upper() / path.name.upper()
        moved.parent.mkdir(parents=True, exist_ok=True)
        is_list = path.suffix != ".sph"
        Path(f"{moved}{'.gz' * is_list}").write_bytes(
            gzip.compress(path.read_bytes()) if is_list else path.read_bytes()
        )
    shutil.copytree(tmp_path / "disk", tmp_path / "copy")
    first = evalframe.init(truth.folder, protocol="sre08", out=tmp_path.parent / f"{tmp_path.name}-first")
    second = evalframe.init(tmp_path, protocol="SRE08", out=tmp_path / "second")
    for name in ("trials.tsv", "enroll.tsv", "background.tsv"):
        assert (first.parent / name).read_text() == (second.parent / name).read_text()


def test_the_lists_do_not_depend_on_where_the_corpus_lies(corpus, tmp_path):
    folders = [corpus(corpora.lre03).folder, shutil.copytree(corpus(corpora.lre03).folder, tmp_path / "a/b")]
    first, second = (Written(evalframe.init(one, protocol="lre03", out=tmp_path / one.name)) for one in folders)
    assert all(first.rows(name) == second.rows(name) for name in ("enroll.tsv", "cohort.tsv", *LRE_TRIALS))


def test_what_is_missing_or_ambiguous_is_named(corpus, tmp_path):
    folder = shutil.copytree(corpus(corpora.sre06).folder, tmp_path / "sre06")

    def refused(message, protocol="sre06", **more):
        with pytest.raises(InputError, match=message):
            evalframe.init(folder, protocol=protocol, out=tmp_path / "out", **more)
        assert not (tmp_path / "out").exists()

    refused("Did you mean 'sre06'", "sre006")
    refused(r"has no \*short2-short3\.trial\.key", "sre08")
    refused("goes with --protocol", None, background=tmp_path)
    refused("does not exist", background=tmp_path / "absent")
    (tmp_path / "aac").mkdir()
    (tmp_path / "aac/00001.m4a").touch()
    refused("convert them", background=tmp_path / "aac")
    (older := folder / "sre06_test_seg_key_v9.txt").write_text("another version")
    refused(r"could be any of .*v11a.*v9")
    older.unlink()
    first = next(folder.glob("LDC2011S10/data/test/*"))
    (twin := folder / first.name).write_bytes(b"other audio")
    refused(f"The recording {first.stem} could be any of")
    twin.unlink()
    first.unlink()
    written = Written(evalframe.init(folder, protocol="sre06", out=tmp_path / "partial"))
    assert f"lacks 1 of the 48 recordings of the part 'eval', sought in *: {first.stem}" in written.comments
    shutil.rmtree(folder / "LDC2011S09/data/train/data")
    refused("lacks 25 of the 48 recordings")
    (folder / "LDC2011S09/data/train/male/1conv4w.trn").unlink()
    (folder / "LDC2011S09/data/train/female/1conv4w.trn").unlink()
    refused(r"has no 1conv4w\.trn")


def test_the_commands_list_print_write_and_overwrite_nothing(corpus, tmp_path):
    listed = command("protocols").stdout
    assert all(f"  {name} " in listed for name in [*shipped_protocols(), "thesis/epsilon", "glds-svm"])
    (tmp_path / "mine.toml").write_text(command("protocols", "sre06").stdout)
    assert "Did you mean 'thesis/epsilon'" in command("protocols", "thesis/epsilom").stderr
    folder = corpus(corpora.sre06).folder
    done = command("init", folder, "--protocol", "mine.toml", "--out", "lists", cwd=tmp_path)
    assert done.returncode == 0 and "do not compare with published ones" in done.stderr
    checked = command("check", "thesis/baseline", "--protocol", "lists/experiment.toml", "--json", cwd=tmp_path)
    assert json.loads(checked.stdout)["sets"][0]["set"] == "reduced"
    before = {path: path.read_bytes() for path in (tmp_path / "lists").iterdir()}
    evalframe.init(folder, protocol=tmp_path / "mine.toml", out=tmp_path / "lists")
    with pytest.raises(InputError, match="already has a different"):
        evalframe.init(folder, protocol="sre06", out=tmp_path / "lists", seed=1)
    assert before == {path: path.read_bytes() for path in (tmp_path / "lists").iterdir()}


def test_a_header_that_names_the_flags_is_not_taken_for_another_years_key(tmp_path):
    header = ["model", "test", "side", "label", *(f"cc{number}" for number in range(1, 9)), "gender"]
    rows = [("m1", f"t{at}", "a", "target", "Y", *"N" * 7, "f") for at in range(3)]
    corpora.Truth(tmp_path).text("key.tsv", [header, *rows], "\t")
    (table,) = open_trials(tmp_path / "key.tsv", False).tables()
    assert table.select(header).rows() == rows


def empty_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("name", "key", "trn", "sizes"),
    [
        ("sre06", "sre06_key.tsv.gz", "1conv4w.trn", (55_659, 3_618, 808)),
        ("sre08", "sre08_short2-short3_key.tsv.gz", "short2.trn", (98_776, 20_449, 3_263)),
    ],
)
def test_real_nist_keys(name, key, trn, sizes, real_data, other_speakers, tmp_path):
    """The keys are real. The enrolment lists are made up, and the recordings are empty files."""
    (folder := tmp_path / "corpus").mkdir()
    table = pl.read_csv(
        shutil.copy(real_data / "lists/nist-sre06-sre08" / key, folder), separator="\t", infer_schema=False
    )
    core = table.filter(mcond="1conv4w", tcond="1conv4w") if name == "sre06" else table
    models = core["model"].unique()
    (folder / trn).write_text("".join(f"{model.upper()} of{model}.sph:A\n" for model in models))
    empty_files(folder, [f"short3/{one}.sph" for one in (*core["test"].unique(), *("of" + models))])
    evalframe.init(folder, protocol=name, out=tmp_path / "all", background=other_speakers.folder)
    trials = pl.read_csv(tmp_path / "all/trials.tsv", separator="\t", infer_schema=False)
    assert (len(trials), (trials["label"] == "TRUE").sum(), trials["model"].n_unique()) == sizes
    assert trials.select("model", "test", "side").rows() == core.select("model", "test", "chan").rows()

    written = Written(evalframe.init(folder, protocol=name, out=tmp_path / "alone"))
    trained = {row["utt"] for one in ("background.tsv", "cohort.tsv") for row in written.rows(one)}
    left = pl.DataFrame(written.rows("trials.tsv"))
    assert len(left) > sizes[0] / 5 and not trained & {*(left["test"] + ":" + left["side"])}
    targets = core.filter(pl.col("model").is_in(left["model"].implode()), target="TRUE")
    assert not trained & {*(targets["test"] + ":" + targets["chan"])}


def test_the_real_voxceleb_list(real_data, tmp_path):
    lists, folder = real_data / "lists/voxceleb1-lists", tmp_path / "corpus"
    clips = {
        word for word in gzip.decompress((lists / "vox_original.txt.gz").read_bytes()).decode().split() if "/" in word
    }
    empty_files(folder / "wav", [*clips, *(f"id1000{speaker}/video/00001.wav" for speaker in range(1, 9))])
    shutil.copy(lists / "vox1_meta.csv", folder)
    for source, name, sizes in (("vox_original", "veri_test", 37_720), ("cleaned_test_list", "veri_test2", 37_611)):
        shutil.copy(lists / f"{source}.txt.gz", folder / f"{name}.txt.gz")
        written = Written(evalframe.init(folder, protocol="voxceleb1-o", out=tmp_path / name))
        assert len(written.rows("trials.tsv")) == sizes
        training = written.rows("background.tsv") + written.rows("cohort.tsv")
        assert {row["speaker"] for row in training} == {f"id1000{speaker}" for speaker in range(1, 9)}
        assert {row["gender"] for row in written.rows("manifest.tsv")} == {"m", "f"}
