import gzip
import re
import shutil
import subprocess

import numpy as np
import pytest
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from evalframe import InputError, evaluate
from tests import oracles

DEFINITIONS = ("kaldi", "interpolated", "hull")
COSTS = [
    {"p_target": (0.01,)},
    {"p_target": (0.5,)},
    {"p_target": (0.9, 0.2), "c_fa": 3},
    {"p_target": (0.01, 0.05, 0.3), "c_miss": 10},
]


def of_classes(targets, nontargets, **options):
    return evaluate(np.r_[targets, nontargets], [1] * len(targets) + [0] * len(nontargets), **options)


def random_classes(count, sizes=(1, 2, 3, 5, 10, 20, 40), dtype=np.float64):
    """From reversed to separated, and from all tied to none."""
    random = np.random.default_rng(count)
    for _ in range(count):
        step, shift = random.choice([1e-9, 0.1, 0.5, 2, 50]), random.choice([-3, 0, 1, 3, 12])
        classes = (2 * random.normal(size=random.choice(sizes)) + side * shift / 2 for side in (1, -1))
        yield [((scores / step).round() * step).astype(dtype) for scores in classes]


@pytest.mark.parametrize(
    ("targets", "nontargets", "eer"),
    [
        ([1, 3], [0, 2], 0.5),
        ([0] * 4, [0] * 4, 0.5),
        ([2, 3], [0, 1], 0),
        ([0, 1], [2, 3], 1),
        ([1, 2, 2, 3, 5], [-1, 0, 1, 2, 2, 2, 4], 11 / 29),
        ([0.0], [-0.0], 0.5),
        ([1 + 1e-12], [1], 0),
    ],
)
def test_worked_examples(targets, nontargets, eer):
    figures = of_classes(targets, nontargets)
    assert figures.eer == pytest.approx(eer, abs=1e-15)
    assert figures.threshold in targets


@pytest.mark.parametrize(
    ("targets", "nontargets", "eers"),
    [
        ([1, 2, 2, 3, 5], [-1, 0, 1, 2, 2, 2, 4], (0.6, 11 / 29, 15 / 41)),
        ([1, 3], [0, 2], (0.5, 0.5, 0.25)),
        ([2, 3], [0, 1], (0, 0, 0)),
        ([0] * 4, [0] * 4, (0.75, 0.5, 0.5)),
    ],
)
def test_the_three_definitions_on_worked_examples(targets, nontargets, eers):
    assert [of_classes(targets, nontargets, eer=one).eer for one in DEFINITIONS] == pytest.approx(eers, abs=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_figure_matches_brute_force(dtype):
    rates = (0, 0.05, 0.1, 0.3, 0.35, 0.5, 0.7, 0.999, 1)
    for number, classes in enumerate(random_classes(240, dtype=dtype)):
        cost, definition, exact = COSTS[number % 4], DEFINITIONS[number % 3], [one.astype(float) for one in classes]
        figures, expected = (
            of_classes(*classes, cost=cost, eer=definition),
            oracles.pooled_figures(*exact, definition, **cost),
        )
        assert dtype(figures.threshold) == expected.pop("threshold")
        del expected["act_dcf_raw"]
        assert {name: getattr(figures, name) for name in expected} == pytest.approx(expected, abs=1e-12)
        points = oracles.roc_points(*exact)
        assert list(map(figures.miss_at, rates)) == [oracles.miss_at(points, rate) for rate in rates]
        assert list(map(figures.false_alarm_at, rates)) == [oracles.false_alarm_at(points, rate) for rate in rates]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p_target", [0.5, 0.25, 0.2, 0.125, 0.01])
def test_scores_beside_the_bayes_threshold_fall_on_their_own_side(dtype, p_target):
    beta = (1 - p_target) / p_target
    nearest = dtype(np.log(beta))
    near = np.array([np.nextafter(nearest, dtype(-9)), nearest, np.nextafter(nearest, dtype(9))])
    accepted = (2 if float(nearest) >= np.log(beta) else 1) / 3
    assert of_classes(near, near, cost={"p_target": p_target}).act_dcf == pytest.approx(1 - accepted + beta * accepted)


def test_cllr_of_zeros_and_of_scores_that_would_overflow():
    assert of_classes([0], [0, 0]).cllr == pytest.approx(1)
    assert of_classes([1e4], [-1e4]).cllr == 0
    assert of_classes(np.float32([-3e38]), np.float32([3e38])).cllr == pytest.approx(3e38 / np.log(2))


def test_arrays_of_any_shape_and_labelling_are_read_and_left_alone():
    scores, is_target = np.array([[3.0, 0], [2, 1]]).T, np.eye(2, dtype=bool)
    for labels in (is_target, is_target.astype(np.uint8), is_target * 2.0 - 1, is_target.tolist()):
        assert evaluate(scores, labels, eer="hull").eer == 0.25
    assert scores.tolist() == [[3, 2], [0, 1]]


@pytest.mark.parametrize(
    ("preset", "p_target", "c_miss"),
    [
        *[(name, (0.01,), 10) for name in ("sre06", "sre08")],
        ("sre10", (0.001,), 1),
        ("sre12", (0.01, 0.001), 1),
        *[(name, (0.01, 0.005), 1) for name in ("sre16", "sre18-cmn2", "sre19", "SRE24")],
        ("sre21", (0.01, 0.05), 1),
        *[(name, (0.05,), 1) for name in ("sre18-vast", "sre19-av", "voxsrc")],
        *[(name, (0.01,), 1) for name in ("sitw", "voxceleb", None)],
    ],
)
def test_presets_have_the_published_costs(preset, p_target, c_miss):
    random = np.random.default_rng(1)
    targets, nontargets = random.normal(5, 3, 200).round(), random.normal(-3, 3, 3000).round()
    figures, expected = (
        of_classes(targets, nontargets, cost=preset),
        oracles.detection_costs([targets], [nontargets], p_target, c_miss),
    )
    assert (figures.min_dcf, figures.act_dcf) == pytest.approx((expected["min_dcf"], expected["act_dcf"]))


def test_agreement_with_llreval():
    for classes in random_classes(40, sizes=(5, 60, 3000)):
        figures = of_classes(*classes, eer="hull")
        expected = tarnon_2_eer_cllr_mincllr(*classes)
        assert (figures.eer, figures.cllr, figures.min_cllr) == pytest.approx(expected, abs=1e-6)


def test_agreement_with_scikit_learn_and_brentq():
    for classes in random_classes(41, sizes=(5, 60, 3000)):
        alarms, hits, _ = roc_curve(np.repeat([1, 0], list(map(len, classes))), np.concatenate(classes))
        eer = brentq(lambda x, alarms, hits: 1 - x - np.interp(x, alarms, hits), -1e-9, 1, args=(alarms, hits))
        figures = of_classes(*classes, cost="voxsrc")
        assert (figures.eer, figures.min_dcf) == pytest.approx((eer, (1 - hits + 19 * alarms).min()), abs=1e-9)


@pytest.mark.skipif(not shutil.which("compute-eer"), reason="Kaldi's compute-eer is not on the PATH")
def test_agreement_with_kaldi():
    for targets, nontargets in random_classes(42, sizes=(1, 2, 7, 60, 900), dtype=np.float32):
        lines = [*(f"{score} target\n" for score in targets), *(f"{score} nontarget\n" for score in nontargets)]
        kaldi = subprocess.run(["compute-eer", "-"], input="".join(lines), capture_output=True, text=True, check=True)
        printed = re.search(r"rate is (\S+)%, at threshold (\S+)", kaldi.stderr).groups()
        figures = of_classes(targets, nontargets, eer="kaldi")
        assert (100 * figures.eer, figures.threshold) == pytest.approx(list(map(float, printed)), rel=1e-5)


@pytest.mark.parametrize(
    ("scores", "labels", "cost", "message"),
    [
        ([1, np.nan], [1, 0], None, "not finite, at: 1"),
        ([1, 2], [1, 1], None, "both"),
        ([1, 2], [1], None, "shape"),
        ([1, 2, 3], [1, 0, -1], None, "Labels"),
        ([1, 2], ["same", "other"], None, "Labels"),
        ([1, 2], [1, 0], "voxsr", "Did you mean 'voxsrc'"),
    ],
)
def test_bad_arrays_are_refused(scores, labels, cost, message):
    with pytest.raises(InputError, match=message):
        evaluate(scores, labels, cost=cost)


def test_an_unknown_definition_and_a_rate_in_percent_are_refused():
    with pytest.raises(InputError, match="Did you mean 'hull'"):
        of_classes([1], [0], eer="hul")
    with pytest.raises(InputError, match="fraction from 0 to 1, not 5"):
        of_classes([1], [0]).miss_at(5)


def column(path, position):
    return np.array([line.split()[position] for line in gzip.decompress(path.read_bytes()).decode().splitlines()])


def test_three_real_voxceleb_systems(real_data):
    folder = real_data / "lists/voxceleb1-o-three-systems"
    is_target = column(folder / "voxceleb1_trials_sv.gz", 2) == "target"
    scores = np.stack([column(folder / f"{name}_scores.gz", 2).astype(float) for name in ("cosine", "lda", "plda")])
    figures = [evaluate(row, is_target) for row in scores]
    eers = [100 * evaluate(scores[2], is_target, eer=one).eer for one in DEFINITIONS]
    assert eers == pytest.approx([5.6522, 5.6522, 5.6211], abs=5e-5)
    assert [one.threshold for one in figures] == pytest.approx([25.97143, 20.05024, -4.42642], abs=1e-5)


def test_the_real_voxsrc_sample_with_its_many_ties(real_data):
    scores, labels = (column(real_data / f"lists/voxsrc2021-val/{name}.txt.gz", 0) for name in ("scores", "trials"))
    figures = evaluate(scores.astype(float), labels == "1", cost="voxsrc")
    assert (figures.eer, figures.min_dcf) == pytest.approx((0.05177, 0.2928), abs=5e-5)
    eers = [100 * evaluate(scores.astype(float), labels == "1", eer=one).eer for one in DEFINITIONS]
    assert eers == pytest.approx([5.1954, 5.1765, 5.1610], abs=5e-5)


@pytest.mark.parametrize("seed", range(40))
def test_leaving_low_non_targets_unsorted_changes_no_figure(monkeypatch, seed):
    random = np.random.default_rng(seed)
    labels = np.r_[True, False, random.random(400) < random.choice([0.05, 0.5, 0.95])]
    scores = (random.normal(size=402) + random.choice([-1, 0, 2, 9]) * labels).round(seed % 3)
    options = {"cost": {"p_target": [0.01, 0.5, 0.99]}, "eer": ["interpolated", "kaldi"][seed % 2]}
    whole = repr(evaluate(scores, labels, **options))
    monkeypatch.setattr("evalframe.metrics.arrays.SAMPLE_SIZE", 5 + 3 * seed)
    figures = evaluate(scores, labels, **options)
    scores[:], labels[:] = 0, True  # the caller's arrays are free again
    assert repr(figures) == whole
