"""From NIST's lists and two-channel SPHERE files to a submission and its figures, and other exports read back."""

import json
import shlex
from itertools import product

import numpy as np
import polars as pl
import pytest
import soundfile

import evalframe
from evalframe import InputError
from evalframe.api.simulation import simulate_corpus
from tests import oracles
from tests.protocols import command, write_archive

SPEAKERS, BACKGROUND = range(6), range(6, 10)
FIGURES = ("trials", "targets", "eer", "threshold", "min_dcf", "act_dcf", "eer_per_model", "eer_per_test")
SOLVER_TOLERANCE = 3e-3
SYSTEM = {"features": {"kind": "mfcc", "ceps": 8}, "vectors": {"kind": "glds", "degree": 2}}


def call(speaker, take):
    """Two speakers share each call, and change sides from one to the next."""
    return f"k{'abcde'[speaker // 2]}{'wxyz'[take]}a", "ab"[(speaker + take) % 2]


TRIALS = [
    {"model": f"900{model}", "sex": "mf"[model % 2], "segment": call(speaker, take)[0], "side": call(speaker, take)[1]}
    | {"label": "target" if model == speaker else "nontarget", "speaker": speaker, "take": take}
    for take, speaker, model in product((3, 2), SPEAKERS, SPEAKERS)
]
# A line of the .trn, an enrolment file in it, a line of the .ndx, and the key's heading and line.
LAYOUTS = {
    "sre06": (
        "M{model} {files}",
        "{segment}.sph:{SIDE}",
        "M{model} {sex} {segment} {SIDE}",
        "",
        "{segment} 1conv4w x x 10000{speaker} {sex} {side} eng x m{model} x x x x x {label}",
    ),
    "sre08": (
        "{model} {files}",
        "{segment}.sph:{SIDE}",
        "{model} {sex} {segment}.sph:{SIDE}",
        "model,segment,channel,type,1,2,3,4,5,6,7,8\n",
        "{model},{segment},{side},{label},Y,N,N,N,N,Y,N,N",
    ),
    "sre10": (
        "{model} {sex} {files}",
        "phonecall/tel/{segment}.sph:{SIDE}",
        "{model} {sex} phonecall/tel/{segment}.sph:{SIDE}",
        "",
        "{model},{segment},{side},{label},Y,N,N,N,N,Y,N,N,N,N",
    ),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nist")
    simulate_corpus(folder / "mono", speakers=10, sessions=2, files=2, seconds=1)
    (folder / "calls/phonecall/tel").mkdir(parents=True)
    for speaker, take in product(range(0, 10, 2), range(4)):
        files = [folder / f"mono/speaker{one:02}/session{take // 2}/{take % 2}.wav" for one in (speaker, speaker + 1)]
        sides = np.column_stack([soundfile.read(path, 8000, dtype="int16")[0] for path in files])
        for path, samples in zip(files, sides.T, strict=True):
            soundfile.write(path, samples, 8000)
        path = folder / f"calls/phonecall/tel/{call(speaker, take)[0]}.sph"
        soundfile.write(path, sides[:, ::-1] if take % 2 else sides, 8000, "PCM_16", format="NIST")
    return folder


def run(corpus, out, **protocol):
    settings = {"protocol": {"cost": "sre06", **protocol}, "systems": {"svm": SYSTEM}}
    return evalframe.run(settings, out=corpus / out, store=corpus / "store", report=False, progress=False)


@pytest.fixture(scope="module")
def reference(corpus):
    """The scores of TRIALS from one-channel files and plain lists."""

    def utt(speaker, take):
        return f"speaker{speaker:02}/session{take // 2}/{take % 2}"

    lists = {
        "enroll": [f"900{one} {utt(one, 0)} {utt(one, 1)}" for one in SPEAKERS],
        "background": [utt(*one) for one in product(BACKGROUND, range(4))],
        "trials": [f"{one['model']} {utt(one['speaker'], one['take'])} {one['label']}" for one in TRIALS],
    }
    for name, lines in lists.items():
        (corpus / name).write_text("\n".join(lines) + "\n")
    return run(corpus, "plain", audio=corpus / "mono", **{name: corpus / name for name in lists}).scores("svm").values


@pytest.fixture(scope="module", params=LAYOUTS)
def evaluation(request, corpus):
    """The layout's name, its key, a run on the index and a run on the key."""
    model, file, index, heading, line = LAYOUTS[request.param]
    (folder := corpus / request.param).mkdir()

    def files(speaker, takes):
        return [file.format(segment=call(speaker, at)[0], SIDE=call(speaker, at)[1].upper()) for at in takes]

    lists = {
        "core.trn": [
            model.format(model=f"900{n}", sex="mf"[n % 2], files=",".join(files(n, (0, 1)))) for n in SPEAKERS
        ],
        "background": [one for speaker in BACKGROUND for one in files(speaker, range(4))],
        "1conv4w-10sec4w.ndx": [index.format(**one, SIDE=one["side"].upper()) for one in TRIALS],
        "key": [line.format(**one) for one in reversed(TRIALS)],
    }
    for name, lines in lists.items():
        (folder / name).write_text(heading * (name == "key") + "\n".join(lines) + "\n")
    protocol = {"audio": corpus / "calls", "enroll": folder / "core.trn", "background": folder / "background"}
    blind = run(corpus, folder / "blind", trials=folder / "1conv4w-10sec4w.ndx", **protocol)
    keyed = run(corpus, folder / "keyed", trials=folder / "key", format=request.param, **protocol)
    return request.param, folder / "key", blind, keyed


def assert_same_figures(found, expected):
    assert [found[name] for name in FIGURES] == pytest.approx([expected[name] for name in FIGURES], rel=1e-5)


def test_each_side_of_a_call_scores_as_its_own_recording(evaluation, reference):
    _, _, blind, keyed = evaluation
    np.testing.assert_allclose(blind.scores("svm"), reference, atol=SOLVER_TOLERANCE)
    np.testing.assert_allclose(keyed.scores("svm")[::-1], reference, atol=SOLVER_TOLERANCE)
    is_target = np.array([one["label"] == "target" for one in TRIALS])
    assert keyed.figures("svm")["eer"] == pytest.approx(oracles.eer(reference[is_target], reference[~is_target]))
    assert 0 < keyed.figures("svm")["eer"] < 0.35
    assert blind.figures("svm")["eer"] is None


@pytest.mark.parametrize("format", ["sre06", "sre08", "sre10"])
def test_records_hold_the_index_and_score_as_the_key_does(evaluation, tmp_path, format):
    layout, key, blind, keyed = evaluation
    scores = blind.scores("svm").values
    threshold = float(str(np.sort(scores)[-10]))  # a score as a file shows it, which is accepted
    path = evalframe.export(blind.folder, system="svm", format=format, out=tmp_path / "out", threshold=threshold)
    conditions, accepted = ["1conv4w", *["n"] * (format != "sre10"), "10sec4w"], scores >= np.sort(scores)[-10]
    assert [line.split()[:-1] for line in path.read_text().splitlines()] == [
        [*conditions, one["sex"], "M" * (layout == "sre06") + one["model"], one["segment"], one["side"], "ft"[decision]]
        for one, decision in zip(TRIALS, accepted.tolist(), strict=True)
    ]
    found = evalframe.eval(path, key=key, key_format=layout, cost="sre06").figures("out")
    assert_same_figures(found, keyed.figures("svm"))
    is_target = np.array([one["label"] == "target" for one in TRIALS])
    assert found["act_dcf_decisions"] == pytest.approx(
        (~accepted[is_target]).mean() + 9.9 * accepted[~is_target].mean()
    )


@pytest.mark.parametrize("format", ["nist", "kaldi", "voxsrc", "parquet"])
def test_other_exports_score_as_the_key_does(evaluation, tmp_path, format):
    layout, key, blind, keyed = evaluation
    path = evalframe.export(blind.folder, system="svm", format=format, out=tmp_path / "out")
    assert_same_figures(
        evalframe.eval(path, key=key, key_format=layout, cost="sre06").figures("out"), keyed.figures("svm")
    )


def test_records_decide_at_the_bayes_threshold_by_default_and_the_key_is_recognized(evaluation, tmp_path, caplog):
    _, key, blind, keyed = evaluation
    path = evalframe.export(blind.folder, system="svm", format="sre06", out=tmp_path / "out")
    assert f"Bayes threshold, {np.log(9.9):.4f}" in caplog.text
    found = evalframe.eval(path, key=key, cost="sre06").figures("out")
    assert found["act_dcf_decisions"] == pytest.approx(keyed.figures("svm")["act_dcf"])


def test_nists_table_has_a_side_column(evaluation, tmp_path):
    path = evalframe.export(evaluation[2].folder, system="svm", format="nist", out=tmp_path / "out")
    table = pl.read_csv(path, separator="\t")
    assert table.columns == ["modelid", "segmentid", "side", "LLR"]
    assert table["side"].str.to_lowercase().to_list() == [one["side"] for one in TRIALS]


def test_parquet_from_a_key_needs_no_key(evaluation, tmp_path):
    keyed = evaluation[3]
    path = evalframe.export(keyed.folder, system="svm", format="parquet", out=tmp_path / "out.parquet")
    np.testing.assert_array_equal(pl.read_parquet(path)["score"], keyed.scores("svm"))
    assert_same_figures(evalframe.eval(path, cost="sre06").figures("out"), keyed.figures("svm"))


def test_records_without_a_side_are_refused_for_two_sides(evaluation, tmp_path):
    with pytest.raises(InputError, match="sre04 have no side"):
        evalframe.export(evaluation[2].folder, system="svm", format="sre04", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_sre04_records_decide_at_the_threshold_and_keep_their_decisions(protocol):
    run, out = protocol.run(), protocol.folder / "records"
    export = ["export", run.folder, "--system", "svm", "--format", "sre04", "--out", out]
    refused = command(*export)
    assert (refused.returncode, "--train-condition" in refused.stderr, out.exists()) == (2, True, False)
    done = command(*export, "--train-condition", "1side", "--test-condition", "30sec", "--threshold", "-0.9")
    assert out.read_text().startswith("1side n 30sec m e0000 e0000-3 "), done.stderr
    key, cost = protocol.folder / "trials.tsv", {"p_target": 1 / (1 + np.exp(-0.9))}
    read = evalframe.eval(out, key=key, cost=cost)
    assert read.figures("records")["eer"] == run.figures("svm")["eer"]
    assert 0 < read.figures("records")["act_dcf_decisions"] == pytest.approx(read.figures("records")["act_dcf"])
    conditions = {"train_condition": "1side", "test_condition": "30sec"}
    again = evalframe.export(read, system="records", format="sre04", out=protocol.folder / "again", **conditions)
    assert again.read_text() == out.read_text()


def test_loose_ids_join_lists_to_vectors_unless_they_collide(protocol):
    expected = protocol.run().scores("svm")
    settings = protocol.experiment()
    respelled = {f"{utt.upper().replace('-', '/')}.wav": vector for utt, vector in protocol.vectors.items()}
    write_archive(protocol.folder / "vectors.ark", respelled)
    options = {"out": protocol.folder / "loose", "report": False, "progress": False}
    with pytest.raises(InputError, match='ids = "loose"'):
        evalframe.run(settings, **options)
    settings["protocol"]["ids"] = "loose"
    assert evalframe.run(settings, **options).scores("svm").equals(expected)
    write_archive(protocol.folder / "vectors.ark", respelled | {"e0000/3": protocol.vectors["e0001-3"]})
    with pytest.raises(InputError, match=r"E0000/3\.wav = e0000/3"):
        evalframe.run(settings, **options)


def test_commands_run_only_when_the_command_line_allows_them(corpus, reference, tmp_path):
    script = tmp_path / "copy.sh"
    script.write_text(f'#!/bin/sh\ntouch {shlex.quote(str(tmp_path / "ran"))}\ncat "$1"\n')
    script.chmod(0o755)
    files = sorted((corpus / "mono").rglob("*.wav"))
    (tmp_path / "wav.scp").write_text(
        "".join(f"{path.relative_to(corpus / 'mono').with_suffix('')} {script} {path} |\n" for path in files)
    )
    (tmp_path / "experiment.toml").write_text(
        "".join(f'protocol.{name} = "{corpus / name}"\n' for name in ("enroll", "background", "trials"))
        + 'protocol.audio = "wav.scp"\n[systems.svm]\n'
        + 'features = { kind = "mfcc", ceps = 8 }\nvectors = { kind = "glds", degree = 2 }\n'
    )
    refused = command("run", "experiment.toml", cwd=tmp_path)
    assert (refused.returncode, "--allow-commands" in refused.stderr) == (2, True)
    checked = command("check", "experiment.toml", "--allow-commands", "--json", cwd=tmp_path)
    assert json.loads(checked.stdout)["sets"][0]["trials"] == len(TRIALS)
    assert not (tmp_path / "ran").exists()
    done = command("run", "experiment.toml", "--allow-commands", "--no-report", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(evalframe.open_run(tmp_path / "out").scores("svm"), reference, atol=SOLVER_TOLERANCE)
