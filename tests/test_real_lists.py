"""Public keys, indexes and score files, read as they are, give their published figures."""

import gzip

import numpy as np
import polars as pl
import pytest

import evalframe
from evalframe import InputError
from evalframe.formats.opening import open_trials
from tests.protocols import vectors_of


@pytest.fixture
def lists(real_data):
    return real_data / "lists"


def evaluate(scores, **options):
    return evalframe.eval({"one": scores}, progress=False, **options).figures("one")


def rows_of(path, separator=None):
    data = path.read_bytes()
    return [
        line.split(separator)
        for line in (gzip.decompress(data) if path.suffix == ".gz" else data).decode().splitlines()
    ]


def write(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def counts(found):
    return found["trials"], found["targets"], found["outside_key"]


def test_three_systems_on_voxceleb(lists):
    folder = lists / "voxceleb1-o-three-systems"
    scores = [folder / f"{name}_scores.gz" for name in ("cosine", "lda", "plda")]
    key = folder / "voxceleb1_trials_sv.gz"
    results = evalframe.hard(scores, key=key, eer="kaldi", method="svm", progress=False).results
    systems, (hard,) = results["systems"], results["hard"]
    assert [counts(one) for one in systems] == [(37720, 18860, 0)] * 3
    assert [f"{100 * one['eer']:#.4g}" for one in systems] == ["15.60", "7.937", "5.652"]
    assert [one["threshold"] for one in systems] == [25.97143, 20.05024, -4.42642]
    assert (hard["per_system"], hard["common"], hard["common_targets"]) == ([5885, 2994, 2127], 1031, 607)
    assert np.array(hard["overlap"])[np.triu_indices(3, 1)] == pytest.approx([0.20532, 0.16538, 0.28940], abs=5e-6)
    # scikit-learn's SVC gives these, a few either way with its tolerance.
    assert [hard["svm"]["hard"], hard["svm"]["common_inside"]] == pytest.approx([2115, 1025], abs=2)
    on_common = evalframe.hard(scores, key=key, eer="kaldi", progress=False).results["hard"][0]["study"]["on_list"]
    assert [one["eer"] for one in on_common] == pytest.approx([1 - 1 / 607] * 3)


def test_voxceleb_lists_in_their_own_spelling(lists):
    scores, folder = lists / "voxceleb1-o-three-systems/plda_scores.gz", lists / "voxceleb1-lists"
    with pytest.raises(InputError, match="--ids loose"):
        evaluate(scores, key=folder / "vox_original.txt.gz")
    found = evaluate(scores, key=folder / "vox_original.txt.gz", ids="loose", eer="kaldi")
    assert (counts(found), found["eer"]) == ((37720, 18860, 0), pytest.approx(0.05652, abs=5e-6))
    assert counts(evaluate(scores, key=folder / "cleaned_test_list.txt.gz", ids="loose")) == (37611, 18802, 109)


def test_voxceleb_metadata(lists):
    key, meta = lists / "voxceleb1-o-three-systems/voxceleb1_trials_sv.gz", lists / "voxceleb1-lists/vox1_meta.csv"
    women = {row[0] for row in rows_of(meta, "\t") if row[2] == "f"}
    found = evaluate(key.with_name("plda_scores.gz"), key=key, meta=meta, where="gender = 'f'")
    assert found["trials"] == sum(model[:7] in women and test[:7] in women for model, test, _ in rows_of(key))


def test_voxsrc_keeps_tied_scores_together(lists):
    found = evaluate(lists / "voxsrc2021-val/scores.txt.gz", key=lists / "voxsrc2021-val/trials.txt.gz", cost="voxsrc")
    assert counts(found) == (60000, 29969, 0)
    assert (round(100 * found["eer"], 3), round(found["min_dcf"], 4)) == (5.177, 0.2928)


@pytest.mark.parametrize(
    ("p_target", "costs"),
    [(0.01, [0.035877871754524, 0.034593062385261]), (0.5, [0.230949424665618, 0.218430246852872])],
)
def test_evalita_costs(lists, p_target, costs):
    table = lists / "evalita2009-six-conditions/ru.2009.table.gz"
    found = evaluate(table, trial_by="mcond", cost={"p_target": p_target, "c_miss": 10})
    assert found["trials"] == 24852
    assert [found["act_dcf_raw"], found["min_dcf_raw"]] == pytest.approx(costs, abs=1e-14)


def test_evalita_as_six_systems(lists):
    table = lists / "evalita2009-six-conditions/ru.2009.table.gz"
    with pytest.raises(InputError, match=r"(?s)4,142 repeated trials.*--trial-by mcond"):
        evaluate(table)
    systems = evalframe.eval({"ru": table}, system_by="mcond", progress=False).results["systems"]
    assert {one["name"]: one["trials"] for one in systems} == {f"ru:TC{number}": 4142 for number in range(1, 7)}


@pytest.mark.parametrize("key", [None, "sre08_short2-short3_key.tsv.gz"])
def test_an_sre08_submission(lists, key):
    folder = lists / "nist-sre06-sre08"
    run = evalframe.eval({"tno": folder / "sre08_tno_submission.tsv.gz"}, key=key and folder / key, cost="sre08")
    found = run.figures("tno")
    assert counts(found) == (98776, 20449, 0)
    eers = [100 * found[name] for name in ("eer", "eer_per_model", "eer_per_test")]
    assert eers == pytest.approx([5.6237, 2.6439, 1.5345], abs=5e-5)
    costs = [found[name] for name in ("min_dcf", "act_dcf_decisions", "cllr", "min_cllr")]
    assert costs == pytest.approx([0.3221, 0.3376, 0.2501, 0.2238], abs=5e-5)
    assert (found["models_with_eer"], run.per_model("tno").sizes["model"]) == (2987, 3263)
    assert (found["tests_with_eer"], run.per_test("tno").sizes["test"]) == (3701, 6377)


def test_the_sre06_key(lists, tmp_path):
    key = lists / "nist-sre06-sre08/sre06_key.tsv.gz"
    table = pl.read_csv(key, separator="\t", infer_schema=False)
    score = (pl.col("target") == "TRUE").cast(pl.Float64)
    spelled = table.select("model", pl.col("test") + ".sph:" + pl.col("chan").str.to_uppercase(), score)
    spelled.reverse().write_csv(scores := tmp_path / "scores", separator=" ", include_header=False)
    found = evaluate(scores, key=key)
    assert (counts(found), found["eer"]) == ((500111, 44095, 0), 0)
    core = evaluate(scores, key=key, where="mcond = '1conv4w' and tcond = '1conv4w'")
    assert counts(core) == (55659, 3618, 500111 - 55659)


def test_an_sre06_index_meets_its_key_in_another_case(lists, tmp_path):
    index = rows_of(lists / "alize-nist-style/male-1conv4w.ndx")
    scores = write(tmp_path / "scores", (f"M {model} 1 {test} 0.5" for model, _, test in index))
    found = evaluate(scores, key=lists / "nist-sre06-sre08/sre06_key.tsv.gz", drop_unusable=True)
    assert counts(found) == (9712, 752, 8)


@pytest.mark.parametrize(
    ("name", "scores", "rows", "first"),
    [
        ("alize-nist-style/male-1conv4w.ndx", False, 9720, {"model": "T1018", "test": "ofwv", "side": "B"}),
        ("alize-nist-style/LM3.nist.gz", True, 14717, {"model": "2245", "test": "xcea", "score": -0.977766}),
        ("alize-nist-style/score.final.nist", True, 12, {"model": "model1", "test": "test1", "score": 0}),
        ("alize-nist-style/test1.validate.res", True, 8, {"model": "test1", "test": "test3", "score": 5.06601}),
        ("nist-sre12-ndx/core-core_8k_male_cc3.ndx.gz", False, 17576, {"model": "110115", "side": "a"}),
    ],
)
def test_files_without_labels(lists, name, scores, rows, first):
    table = pl.concat(open_trials(lists / name, scores).tables())
    assert (len(table), table.select(*first).row(0, named=True)) == (rows, first)
    assert "label" not in table


def test_an_sre12_index_meets_bare_ids(lists, tmp_path):
    index = lists / "nist-sre12-ndx/core-core_8k_male_cc3.ndx.gz"
    rows = [(model, path.rpartition("/")[2][:-4], side) for model, path, side in rows_of(index, ",")]
    scores = write(tmp_path / "scores", (f"{m} {t}_{side.upper()} {at}.5" for at, (m, t, side) in enumerate(rows)))
    experiment = {"protocol": {"trials": index}, "systems": {"one": {"scores": scores}}}
    run = evalframe.run(experiment, out=tmp_path / "out", report=False, progress=False)
    assert np.array_equal(run.scores("one"), np.arange(17576) + 0.5)


def test_the_sre10_key_and_index_in_hdf5(lists, tmp_path):
    key = lists / "nist-sre10-bosaris-hdf5/core-core_det5_key.h5"
    with pytest.importorskip("h5py").File(key) as file:
        models, tests, mask = file["ID/row_ids"].asstr()[:], file["ID/column_ids"].asstr()[:], file["trial_mask"][:]
    lines = (f"{models[m]} {tests[t].upper()}.wav {mask[m, t]}.5" for m, t in np.argwhere(mask))
    found = evaluate(write(tmp_path / "scores", lines), key=key, ids="loose")
    assert (mask.shape, counts(found), found["eer"]) == ((580, 712), (708 + 29665, 708, 0), 0)
    index = pl.concat(open_trials(key.with_name("core-core_det5_ndx.h5"), False).tables())
    assert (len(index), "label" in index) == (708 + 29665, False)


def test_the_asvspoof_protocol(lists, tmp_path):
    key = lists / "asvspoof2019-protocol/ASVspoof2019.LA.asv.eval.gi.trl.txt.gz"
    lines = (f"{model} {test}.flac {float(label != 'nontarget')}" for model, test, _, label in rows_of(key))
    run = evalframe.eval({"one": write(tmp_path / "scores", lines)}, key=key, ids="loose", progress=False)
    found = run.figures("one")
    assert (found["trials"], found["targets"], found["eer"]) == (5370 + 33327, 5370, 0)
    assert any("63,882" in text and "spoof" in text for text in run.results["warnings"])


@pytest.mark.parametrize(
    ("name", "trials", "targets"),
    [
        ("dev-4col.txt", 910, 390),
        ("dev-5col.txt", 910, 390),
        ("scores-nonorm-dev", 2000, 100),
        ("scores-ztnorm-dev", 2000, 100),
        ("scores-dev.csv", 10000, 5000),
    ],
)
def test_bob_samples(lists, name, trials, targets):
    assert counts(evaluate(lists / "bob-format-samples" / name)) == (trials, targets, 0)


def test_the_adi17_matrix_gives_the_published_accuracy(lists):
    folder = lists / "adi17-language-scores"
    columns = [str(folder / "language_id_initial")]
    run = evalframe.eval({"one": folder / "result_dev.csv.gz"}, key=folder / "utt2lang", columns=columns)
    assert counts(run.figures("one")) == (8955 * 17, 8955, 0)
    best, truth = run.scores("one").unstack().idxmax("model").to_series(), dict(rows_of(folder / "utt2lang"))
    assert round(100 * np.mean([truth[test] == model for test, model in best.items()]), 2) == 83.03


def test_cosine_scores_of_real_xvectors(lists, tmp_path):
    entries = vectors_of(lists / "vivos-xvectors/xvector.*.ark")
    vectors = np.array(list(entries.values()))
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    utts, (first, second) = pl.Series(list(entries)), np.triu_indices(len(entries), 1)
    speakers = utts.str.split("-").list.first()
    table = {"model": utts[first], "test": utts[second], "score": (vectors @ vectors.T)[first, second]}
    table["label"] = speakers[first] == speakers[second]
    pl.DataFrame(table).write_csv(tmp_path / "scores", separator=" ", include_header=False)
    found = evaluate(tmp_path / "scores")
    assert (found["trials"], round(100 * found["eer"], 4)) == (288420, 11.6038)
