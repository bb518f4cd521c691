"""Seeded subsets of lists, on simulated vectors and audio."""

from collections import Counter

import numpy as np
import pytest

import evalframe
from evalframe import InputError
from evalframe.experiment.subsets import Subset
from tests.protocols import write_table


def ids(run, system, role="background"):
    return set(run.vectors(system, role).utt.values.tolist())


def test_a_subset_trains_as_a_list_of_its_rows_would(protocol):
    stages = {"transforms": [{"kind": "nap", "rank": 3}], "norm": "t"}
    run = protocol.run(
        {"svm": stages | {"subset": {"background": {"speakers": 12, "each": 3}, "cohort": {"share": 0.5}}}}
    )
    kept = ids(run, "svm") | ids(run, "svm", "t_cohort")
    assert list(Counter(utt.partition("-")[0] for utt in ids(run, "svm")).values()) == [3] * 12 and len(kept) == 36 + 10
    protocol.background, protocol.cohort = (
        [row for row in rows if row[0] in kept] for rows in (protocol.background, protocol.cohort)
    )
    np.testing.assert_array_equal(protocol.run({"svm": stages}, out="listed").scores("svm"), run.scores("svm"))


def test_subsets_are_nested_seeded_and_free_of_the_row_order(protocol):
    sweep = {"svm.subset.background.utterances": [20, 60, 999], "svm.subset.background.seed": [0, 1]}
    runs = [protocol.run(sweep=sweep)]
    protocol.background.reverse()
    runs.append(protocol.run(sweep=sweep, out="reversed"))
    drawn, again = ([ids(run, one["label"]) for one in run.results["systems"][:4]] for run in runs)
    assert drawn == again and list(map(len, drawn)) == [20, 20, 60, 60]
    assert drawn[0] < drawn[2] and drawn[1] < drawn[3] and drawn[0] != drawn[1]
    assert "999 utterances cannot be drawn from 160" in runs[0].results["systems"][4]["error"]


def test_a_stage_has_its_own_subset_and_each_model_keeps_part_of_its_enrolment(protocol):
    nap = {"transforms": [{"kind": "nap", "rank": 3}]}
    systems = {
        "drawn": nap | {"subset": {"nap": {"speakers": 10}, "enroll": {"utterances": 1}}},
        "same-draw": {"subset": {"background": {"speakers": 10}}},
    }
    run = protocol.run(systems)
    assert len(ids(run, "drawn")) == 160 and len({utt[:5] for utt in ids(run, "drawn", "enroll")}) == 8
    write_table(
        path := protocol.folder / "nap.tsv",
        "utt speaker",
        [row for row in protocol.background if row[0] in ids(run, "same-draw")],
    )
    protocol.enroll = [row for row in protocol.enroll if row[1] in ids(run, "drawn", "enroll")]
    listed = protocol.run({"svm": {"transforms": [{"kind": "nap", "rank": 3, "train": str(path)}]}}, out="listed")
    assert len(protocol.enroll) == 8
    np.testing.assert_array_equal(listed.scores("svm"), run.scores("drawn"))


def test_a_subset_is_drawn_from_the_usable_utterances(protocol):
    for utt in [utt for utt, _ in protocol.background[::2]] + [utt for _, utt in protocol.enroll if utt.endswith("-0")]:
        protocol.vectors[utt] = protocol.vectors[utt] * np.nan
    systems = {"svm": {"subset": {"enroll": {"each": 1}}}}
    run = protocol.run(systems, sweep={"svm.subset.background.utterances": [20, 81]}, drop_unusable=True)
    assert len(ids(run, "svm")) == 20 and run.figures("svm")["dropped"] == 0
    assert "cannot be drawn from 80" in run.results["systems"][1]["error"]


def test_subsets_share_the_features_of_the_whole_list(audio_experiment):
    small = {"features": {"kind": "mfcc", "ceps": 4}}
    overrides = {"systems": {"a": small}, "fusions": {}, "sweep": {"a.subset.background.share": [0.4, 0.7, 1]}}
    swept, single = (
        evalframe.check(audio_experiment, overrides=one).stages for one in (overrides, overrides | {"sweep": {}})
    )
    swept, single = ({row["stage"]: row["computed"] for row in rows} for rows in (swept, single))
    assert swept["features"] == single["features"] and swept["glds-training"] == 3


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ({"backgrund": {"share": 0.5}}, "Did you mean 'background'"),
        ({"nap": {"share": 0.5}}, "neither a list nor a stage"),
        ({"svc": {"share": 0.5}}, "neither a list nor a stage"),
        ({"background": {"seed": 1}}, "give speakers"),
        ({"background": {"speakers": 41}}, "41 speakers cannot be drawn from 40"),
    ],
)
def test_a_faulty_subset_is_refused(protocol, subset, message):
    with pytest.raises(InputError, match=message):
        protocol.run({"svm": {"subset": subset}})


def test_a_subset_is_drawn_once_for_all_points_and_for_the_check(protocol, monkeypatch):
    drawn, draw = [], Subset.of
    monkeypatch.setattr(Subset, "of", lambda self, *given: drawn.append(self) or draw(self, *given))
    run = protocol.run({"svm": {"subset": {"background": {"utterances": 20}}}}, sweep={"svm.model.C": [1, 2]})
    assert len(drawn) == 1 and len(ids(run, "svm")) == 20
