import json

import numpy as np
import pytest
import soundfile

import evalframe
from evalframe import InputError
from evalframe.engine.work.scheduler import Embedded
from tests.protocols import command, figures, write_table


def listed(experiment, name, column):
    return [line.split("\t")[column] for line in (experiment.parent / f"{name}.tsv").read_text().splitlines()[1:]]


def test_all_problems_are_named_before_any_work(audio_experiment):
    folder = audio_experiment.parent
    missing, garbled = listed(audio_experiment, "background", 0)[:2]
    (folder / f"audio/{missing}.wav").unlink()
    (folder / f"audio/{garbled}.wav").write_text("not audio")
    with (folder / "cohort.tsv").open("a") as file:
        file.write(f"{listed(audio_experiment, 'cohort', 0)[0]}\tagain\n")
    lines = (folder / "trials.tsv").read_text().replace("\ttarget", "\tnontarget")
    (folder / "trials.tsv").write_text(lines + "nobody\tghost1\tnontarget\nnobody\tghost2\tnontarget\n" * 2)
    for verb in (["check"], ["run", "--out", folder / "out"]):
        done = command(*verb, audio_experiment, "--override", "svr.model.epsilom=0.2")
        assert (done.returncode, done.stdout) == (2, "")
        for expected in (missing, garbled, "repeated utterance: line", "nobody", "ghost1, ghost2", "no target trials"):
            assert expected in done.stderr
        assert "repeated trial" in done.stderr
        assert "Did you mean 'epsilon'" in done.stderr
        assert "Traceback" not in done.stderr
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"sweep": []},
        {"protocol": 3},
        {"sets": {"a": 1}},
        {"sets": []},
        {"systems": {"a": 1}},
        {"systems": []},
        {"fusions": {"f": {}}},
    ],
)
def test_a_misshapen_experiment_is_bad_input(protocol, changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        evalframe.check(protocol.experiment() | changes)


def test_silent_and_non_finite_audio_stops_the_run_which_keeps_its_work(audio_experiment):
    folder = audio_experiment.parent
    silent, broken = listed(audio_experiment, "trials", 1)[0], listed(audio_experiment, "background", 0)[0]
    soundfile.write(folder / f"audio/{silent}.wav", np.zeros(8000), 8000)
    soundfile.write(folder / f"audio/{broken}.wav", np.full(8000, np.nan), 8000, "FLOAT")
    stopped = command("run", audio_experiment, "--out", folder / "out")
    assert stopped.returncode == 2
    for expected in ("at the features stage", f"{silent}: the audio is silent", f"{broken}: the audio has non-finite"):
        assert expected in stopped.stderr
    assert not (folder / "out/results.json").exists()

    done = command("run", audio_experiment, "--out", folder / "out", "--json", "--override", "drop_unusable=true")
    results = json.loads(done.stdout)
    assert "features:" not in done.stderr
    assert results["unusable"].keys() == {silent, broken}
    assert {one["dropped"] for one in results["systems"]} == {listed(audio_experiment, "trials", 1).count(silent)}

    for name, utt in (("trials", silent), ("background", broken)):
        lines = (folder / f"{name}.tsv").read_text().splitlines()
        (folder / f"{name}.tsv").write_text("\n".join(line for line in lines if utt not in line))
    by_hand = evalframe.run(audio_experiment, out=folder / "by-hand", report=False, progress=False)
    np.testing.assert_allclose(evalframe.open_run(folder / "out").scores("sum"), by_hand.scores("sum"), atol=0.05)


def test_bad_vectors_are_named_or_dropped_with_every_label_kept_on_its_trial(protocol):
    protocol.vectors["e0001-4"][3] = np.nan
    protocol.vectors["c0-0"][:] = 0
    protocol.vectors["e0002-0"][0] = protocol.vectors["e0002-1"][0] = protocol.vectors["e0003-0"][0] = np.inf
    with pytest.raises(InputError) as error:
        protocol.run({"svm": {"norm": "t"}})
    for expected in (
        "5 unusable utterances at the vectors stage",
        "c0-0: its vector is all zeros",
        "e0001-4: its vector is not finite",
    ):
        assert expected in str(error.value)

    del protocol.vectors["e0005-5"]
    protocol.trials.append(("nobody", "e0000-4", "target", "m"))
    dropped = protocol.run({"svm": {"norm": "t"}}, drop_unusable=True)
    listed_trials = len(protocol.trials)
    protocol.trials = [one for one in protocol.trials if not {"e0001-4", "e0005-5", "e0002", "nobody"} & set(one)]
    protocol.enroll.remove(("e0003", "e0003-0"))
    protocol.cohort.remove(("c0-0", "c0"))
    (expected,), _ = figures(protocol.run({"svm": {"norm": "t"}}, out="by-hand").results)
    assert figures(dropped.results)[0] == [expected | {"dropped": listed_trials - len(protocol.trials)}]
    assert f"{listed_trials - len(protocol.trials)} more dropped" in repr(dropped)


def test_ids_in_another_form_show_one_of_each_side(protocol):
    protocol.trials = [(model, test.replace("-", "/") + ".wav", *rest) for model, test, *rest in protocol.trials]
    with pytest.raises(InputError, match=r"32 ids not in .*e0000/3\.wav.*and 22 more\. Its ids look like 'e0000-0'"):
        protocol.run()
    with pytest.raises(InputError, match="no trials once 256 trials are dropped"):
        protocol.run(drop_unusable=True)


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"model": {"kind": "nu-svc", "nu": 0.5}}, "infeasible for model e0000: it must be below 0.0247"),
        ({"model": {"kind": "svc", "probability": True}, "norm": "t"}, 'cohort_by = "speaker"'),
        ({"transforms": [{"kind": "nap", "rank": 121}]}, "its list of 160 has 120"),
        ({"background": "absent.tsv"}, "absent.tsv: No such file"),
    ],
)
def test_check_finds_settings_that_the_lists_cannot_serve(protocol, system, message):
    with pytest.raises(InputError, match=message):
        evalframe.check(protocol.experiment({"svm": system}))


def test_a_cohort_with_no_spread_is_named(protocol):
    for utt, _ in protocol.cohort:
        protocol.vectors[utt] = protocol.vectors["c0-0"]
    with pytest.raises(InputError, match="System svm: The cohort scores of these models are all equal"):
        protocol.run({"svm": {"norm": "z"}})


def test_scores_that_overflow_are_named(protocol):
    protocol.vectors["e0001-4"] *= 1e18
    with pytest.raises(InputError, match="non-finite scores for: e0000 e0001-4"):
        protocol.run({"svm": {"model": {"kind": "svc", "kernel": "polynomial"}}})


def test_a_background_past_the_workers_memory_is_refused(protocol, monkeypatch):
    monkeypatch.setattr("evalframe.engine.cluster.Embedded", lambda threads, memory: Embedded(threads, 100_000))
    with pytest.raises(InputError, match="Give workers more memory"):
        protocol.run()


def test_the_two_sides_of_a_call_are_different_tests(audio_experiment):
    folder = audio_experiment.parent
    model, tests = listed(audio_experiment, "trials", 0)[0], listed(audio_experiment, "trials", 1)
    mono = evalframe.run(audio_experiment, out=folder / "out", report=False, progress=False).scores("svc")
    sides = [soundfile.read(folder / f"audio/{test}.wav", dtype="int16")[0] for test in (tests[0], tests[-1])]
    length = max(map(len, sides))
    soundfile.write(
        folder / "call.sph", np.stack([np.pad(side, (0, length - len(side))) for side in sides], 1), 8000, format="NIST"
    )
    with (folder / "manifest.tsv").open("a") as file:
        file.write("call\tcall.sph\t\t\n")
    write_table(
        folder / "trials.tsv", "model test side label", [(model, "call", "A", "target"), (model, "call", "B", "imp")]
    )
    stereo = evalframe.run(audio_experiment, out=folder / "out", report=False, progress=False)
    np.testing.assert_allclose(
        stereo.scores("svc"), [mono.sel(trial=(model, test)) for test in (tests[0], tests[-1])], atol=0.3
    )
    nist = evalframe.export(stereo, system="svc", format="nist", out=folder / "nist.tsv").read_text().splitlines()
    assert [line.split("\t")[:3] for line in nist] == [
        ["modelid", "segmentid", "side"],
        [model, "call", "A"],
        [model, "call", "B"],
    ]

    write_table(folder / "trials.tsv", "model test", [(model, "call")])
    with pytest.raises(InputError, match="2 channels; give a side"):
        evalframe.check(audio_experiment)


def test_mixed_sample_rates_and_shared_speakers_are_reported(audio_experiment):
    folder = audio_experiment.parent
    test = listed(audio_experiment, "trials", 1)[0]
    soundfile.write(folder / f"audio/{test}.wav", soundfile.read(folder / f"audio/{test}.wav")[0], 16000)
    with (folder / "background.tsv").open("a") as file:
        file.write(f"{test}\t\n")
    warnings = "\n".join(evalframe.check(audio_experiment, overrides={"svr.features.rate": 16000}).warnings)
    for expected in ("1 at 16000 Hz", "svr analyses up to 7600 Hz", "background list holds 1 evaluation speaker"):
        assert expected in warnings


def test_one_faulty_set_hides_no_other_sets_faults_nor_takes_the_blame_for_them(protocol):
    experiment, rows = protocol.experiment(), [trial[:3] for trial in protocol.trials]
    lists = {
        "x": [*rows, rows[0]],
        "y": [*rows, ("e0000", "ghost", "nontarget")],
        "z": [*rows, ("e0000", "e0001-0", "maybe")],
    }
    for name, own in lists.items():
        write_table(protocol.folder / name, "model test label", own)
    for names, faults in (("xy", 2), ("xyz", 3)):
        with pytest.raises(InputError, match=r"Set y: 1 id not in .*: ghost") as error:
            evalframe.check(experiment | {"sets": {name: {"trials": protocol.folder / name} for name in names}})
        assert len(error.value.problems) == faults
