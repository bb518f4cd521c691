"""S-norm and AS-norm against brute force, and systems that are split by a column against separate runs."""

import numpy as np
import pytest

import evalframe
from evalframe import InputError
from evalframe.scores import normalization
from evalframe.scores.normalization import AsNorm, Moments
from tests.protocols import VectorProtocol, write_table


def cosines(first, second):
    return first @ second.T / np.outer(*(np.linalg.norm(one, axis=1) for one in (first, second)))


def adaptive(models, tests, cohort, top):
    """As WeSpeaker defines it: each side's own highest scores, population deviations, and the mean of both sides."""
    scores = cosines(models, tests)
    own, others = (np.sort(cosines(one, cohort), axis=1)[:, -top:] for one in (models, tests))
    by_model = (scores - own.mean(axis=1)[:, None]) / own.std(axis=1)[:, None]
    return (by_model + (scores - others.mean(axis=1)) / others.std(axis=1)) / 2


@pytest.mark.parametrize("density", [1, 0.01])
@pytest.mark.parametrize("cohort_by", ["utterance", "speaker"])
def test_s_norm_and_as_norm_match_brute_force(tmp_path, monkeypatch, cohort_by, density):
    monkeypatch.setattr(normalization, "SCORES_PER_SELECTION", 1)
    protocol = VectorProtocol(tmp_path, models=60, tests_each=1, background=1, cohort=600, density=density)
    norms = {"s": {"kind": "s"}, "as": {"kind": "as", "top": 50}}
    run = protocol.run(
        {name: {"model": "cosine", "norm": one | {"cohort_by": cohort_by}} for name, one in norms.items()}
    )
    cohort = protocol.matrix(dict(protocol.cohort))
    if cohort_by == "speaker":
        cohort = cohort.reshape(600, 2, -1).mean(axis=1)
    for name, top in (("s", len(cohort)), ("as", 50)):
        found = run.scores(name).unstack()
        models = np.array([protocol.enrolment_of(model).mean(axis=0) for model in found.model.values])
        expected = adaptive(models, protocol.matrix(found.test.values), cohort, top)
        np.testing.assert_allclose(found, np.where(np.isnan(found), np.nan, expected), atol=2e-5, rtol=1e-5)


def test_a_worked_example_of_as_norm():
    sides = [Moments.of_tiles([np.array([row])], 2) for row in ([0.1, 0.3, -0.9], [0, 0.4, -0.8])]
    normalized = AsNorm(top=2).normalize(np.array([0.5]), [(one.mean, one.deviation) for one in sides])
    assert normalized == pytest.approx([2.25])


def test_cohort_statistics_are_reused_for_other_trials_of_the_same_recordings(protocol):
    systems = {"a": {"model": "cosine", "norm": {"kind": "as", "top": 5}}}
    protocol.run(systems)
    protocol.trials = protocol.trials[1:]
    protocol.run(systems)
    assert len(list(protocol.folder.glob("out/store/?-statistics-*"))) == 2


def test_too_large_a_top_and_a_flat_cohort_are_explained(protocol):
    with pytest.raises(InputError, match=r"norm\.top is 300, and its cohort has only 20 members"):
        protocol.run({"a": {"model": "cosine", "norm": "as"}})
    protocol.vectors |= {utt: protocol.vectors["c0-0"] for utt, _ in protocol.cohort}
    with pytest.raises(InputError, match="all equal"):
        protocol.run({"a": {"model": "cosine", "norm": {"kind": "as", "top": 3}}})


def gender_of(speaker):
    return "mf"[int(speaker[1:]) % 2]


def gendered(protocol, systems, spelled=str.upper):
    experiment = protocol.experiment(systems)
    for name in ("background", "cohort"):
        rows = [(*row, spelled(gender_of(row[1]))) for row in getattr(protocol, name)]
        write_table(protocol.folder / f"{name}.tsv", "utt speaker gender", rows)
    return experiment


@pytest.mark.parametrize(
    "system",
    [
        {"transforms": [{"kind": "nap", "rank": 2}], "norm": "zt"},
        {"transforms": ["center", "length"], "model": "plda", "norm": {"kind": "as", "top": 4}},
    ],
)
def test_a_split_system_is_its_parts_run_apart(tmp_path, system):
    protocol = VectorProtocol(tmp_path, density=0.5)
    protocol.trials = [(*trial[:3], gender_of(trial[0])) for trial in protocol.trials]
    run = evalframe.run(gendered(protocol, {"a": system | {"split": "gender"}}), out=tmp_path / "split", report=False)
    scores, entry = run.scores("a"), run.figures("a")
    assert entry["eer"] == evalframe.evaluate(scores.values, scores.target.values).eer
    for gender, reported in zip("fm", entry["conditions"], strict=True):
        part = VectorProtocol(tmp_path, density=0.5)
        part.trials = [trial for trial in protocol.trials if trial[3] == gender]
        part.background, part.cohort = (
            [row for row in rows if gender_of(row[1]) == gender] for rows in (part.background, part.cohort)
        )
        alone = part.run({"a": system}, out=gender)
        np.testing.assert_allclose(scores[[one[3] == gender for one in protocol.trials]], alone.scores("a"), atol=1e-4)
        assert (reported["value"], reported["eer"]) == (gender, pytest.approx(alone.figures("a")["eer"]))
        assert run.vectors("a", f"test:{gender}").shape == alone.vectors("a").shape


def test_the_models_of_every_part_are_exported(protocol):
    protocol.trials = [(*trial[:3], gender_of(trial[0])) for trial in protocol.trials]
    run = evalframe.run(gendered(protocol, {"a": {"split": "gender"}}), out=protocol.folder / "out", report=False)
    assert len(list(evalframe.export(run, system="a", format="libsvm", out=protocol.folder / "models").iterdir())) == 8


def test_a_split_that_cannot_be_made_is_explained(protocol):
    systems = {"a": {"split": "gender"}}
    protocol.trials = [(*trial[:3], gender_of(trial[1][:5])) for trial in protocol.trials]
    with pytest.raises(InputError, match="a model's trials must agree"):
        evalframe.check(gendered(protocol, systems))
    protocol.trials = [(*trial[:3], gender_of(trial[0])) for trial in protocol.trials]
    with pytest.raises(InputError, match=r"background\.tsv nor the manifest has a column 'gender'"):
        evalframe.check(protocol.experiment(systems))
    with pytest.raises(InputError, match="part gender = 'f': its background list has no usable utterance"):
        evalframe.check(gendered(protocol, systems, {"m": "1", "f": "2"}.get))
    with pytest.raises(InputError, match="split by accent"):
        evalframe.check(gendered(protocol, {"a": {"split": "accent"}}))


def test_a_part_is_the_same_however_and_wherever_its_value_is_written(protocol):
    protocol.trials = [(*trial[:3], gender_of(trial[0])) for trial in protocol.trials]
    systems, folder = {"a": {"split": "gender", "norm": "t"}}, protocol.folder

    def conditions(experiment):
        entry = evalframe.run(experiment, out=folder / "out", report=False, progress=False).figures("a")
        return [(one["value"], one["eer"], one["threshold"]) for one in entry["conditions"]]

    expected = conditions(gendered(protocol, systems))
    protocol.trials = [(*one[:3], one[3].upper() if at % 2 else one[3]) for at, one in enumerate(protocol.trials)]
    experiment = gendered(protocol, systems, {"m": "Male", "f": "female"}.get)
    assert conditions(experiment) == expected

    write_table(folder / "trials.tsv", "model test label", [trial[:3] for trial in protocol.trials])
    models = {model: [utt for name, utt in protocol.enroll if name == model] for model in dict(protocol.enroll)}
    (folder / "core.trn").write_text(
        "".join(f"{one} {gender_of(one)} {','.join(utts)}\n" for one, utts in models.items())
    )
    (data := folder / "data").mkdir()
    (data / "utt2spk").write_text("".join(f"{utt} {speaker}\n" for utt, speaker in protocol.background))
    (data / "spk2gender").write_text("".join(f"b{at} {'mf'[at % 2]}\n" for at in range(40)))
    experiment["protocol"] |= {"enroll": folder / "core.trn", "background": data}
    experiment["systems"]["a"]["split"] = "sex"
    assert conditions(experiment) == expected


def test_utterances_in_no_models_part_are_not_left_out_silently(protocol):
    protocol.trials = [(*trial[:3], "m") for trial in protocol.trials]
    (warning,) = evalframe.check(gendered(protocol, {"a": {"split": "gender"}})).warnings
    assert "leaves out 80 utterances of the background list, since no model has their gender: f" in warning
