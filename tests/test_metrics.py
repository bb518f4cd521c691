import gzip
from functools import reduce

import numpy as np
import pytest
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr

from evalframe import InputError, evaluate
from evalframe.metrics.costs import Cost
from evalframe.metrics.figures import Tally
from evalframe.metrics.hard import count_hard, summarize_hard
from tests import oracles


def of_classes(targets, nontargets):
    return evaluate([*targets, *nontargets], [1] * len(targets) + [0] * len(nontargets))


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


@pytest.mark.parametrize("seed", range(60))
def test_counts_merged_over_any_blocks_match_brute_force(seed):
    random = np.random.default_rng(seed)
    size = random.integers(2, 250)
    is_target = np.r_[True, False, random.random(size - 2) < random.choice([0.05, 0.5, 0.9])]
    scores = (2 * random.normal(size=size) + 2 * is_target).round(seed % 3).astype(["f4", "f8"][seed % 2])
    trials = {"score": scores, "model": random.integers(6, size=size), "test": random.integers(40, size=size)}
    tally = Tally({name: one[is_target] for name, one in trials.items()}, {"model": 6, "test": 40}, Cost(c_miss=10))
    blocks = np.array_split(random.permutation(np.flatnonzero(~is_target)), random.integers(1, 6))
    counts = [tally.count({name: one[block] for name, one in trials.items()}) for block in blocks]
    figures = tally.figures(reduce(lambda a, b: {name: a[name] + b[name] for name in a}, counts))

    targets, nontargets = scores[is_target].astype(float), scores[~is_target].astype(float)
    assert figures.eer == pytest.approx(oracles.eer(targets, nontargets), abs=1e-14)
    assert scores.dtype.type(figures.threshold) == oracles.kaldi_threshold(targets, nontargets)
    assert figures.min_dcf == pytest.approx(oracles.min_dcf(targets, nontargets, c_miss=10))
    assert figures.min_dcf_raw == pytest.approx(figures.min_dcf / 10)
    assert figures.act_dcf == pytest.approx((targets < np.log(9.9)).mean() + 9.9 * (nontargets >= np.log(9.9)).mean())
    per_model, per_test = (oracles.mean_eer(scores, is_target, trials[by]) for by in ("model", "test"))
    assert (figures.eer_per_model, figures.models_with_eer) == pytest.approx(per_model)
    assert (figures.eer_per_test, figures.tests_with_eer) == pytest.approx(per_test)
    assert (figures.cllr, figures.min_cllr) == pytest.approx(
        tarnon_2_eer_cllr_mincllr(targets, nontargets)[1:], abs=1e-5
    )


def test_hard_trials_match_sets():
    random = np.random.default_rng(0)
    is_target, thresholds = random.random(300) < 0.3, np.array([0.5, 0.0, 1.0])
    scores = (random.normal(size=300) + random.normal(size=(3, 300)) + is_target).round(1)
    hard = [
        {at for at, score in enumerate(row) if (score < threshold if is_target[at] else score > threshold)}
        for row, threshold in zip(scores, thresholds, strict=True)
    ]
    common = set.intersection(*hard)
    assert summarize_hard(count_hard(scores, is_target, thresholds)) == {
        "per_system": [len(one) for one in hard],
        "tied": [list(row).count(threshold) for row, threshold in zip(scores, thresholds, strict=True)],
        "overlap": [[len(one & other) / (len(one) + len(other)) for other in hard] for one in hard],
        "common": len(common),
        "common_targets": sum(is_target[at] for at in common),
    }


@pytest.mark.parametrize(
    ("scores", "labels", "cost", "message"),
    [
        ([1, np.nan], [1, 0], None, "not finite, at: 1"),
        ([1, 2], [1, 1], None, "both"),
        ([1, 2], [1], None, "shape"),
        ([1, 2, 3], [1, 0, -1], None, "Labels"),
        ([1, 2], ["target", "nontarget"], None, "Labels"),
        ([1, 2], [1, 0], "sre6", "Did you mean 'sre06'"),
    ],
)
def test_bad_arrays_are_refused(scores, labels, cost, message):
    with pytest.raises(InputError, match=message):
        evaluate(scores, labels, cost=cost)


def column(path, position):
    return np.array([line.split()[position] for line in gzip.decompress(path.read_bytes()).decode().splitlines()])


def test_three_real_voxceleb_systems(real_data):
    folder = real_data / "lists/voxceleb1-o-three-systems"
    is_target = column(folder / "voxceleb1_trials_sv.gz", 2) == "target"
    scores = np.stack([column(folder / f"{name}_scores.gz", 2).astype(float) for name in ("cosine", "lda", "plda")])
    figures = [evaluate(row, is_target) for row in scores]
    assert figures[2].eer == pytest.approx(0.056522, abs=5e-7)
    assert [one.threshold for one in figures] == pytest.approx([25.97143, 20.05024, -4.42642], abs=1e-5)
    hard = summarize_hard(count_hard(scores, is_target, np.array([one.threshold for one in figures])))
    assert (hard["per_system"], hard["common"], hard["common_targets"]) == ([5885, 2994, 2127], 1031, 607)
    assert hard["overlap"][0] == pytest.approx([0.5, 0.20532, 0.16538], abs=5e-6)


def test_the_real_voxsrc_sample_with_its_many_ties(real_data):
    scores, labels = (column(real_data / f"lists/voxsrc2021-val/{name}.txt.gz", 0) for name in ("scores", "trials"))
    figures = evaluate(scores.astype(float), labels == "1", cost="voxsrc")
    assert (figures.eer, figures.min_dcf) == pytest.approx((0.05177, 0.2928), abs=5e-5)


def test_a_real_sre08_submission_per_model_and_per_test(real_data):
    import polars as pl

    table = pl.read_csv(real_data / "lists/nist-sre06-sre08/sre08_tno_submission.tsv.gz", separator="\t")
    numbered = table.select("score", model=pl.col("model").rank("dense"), test=pl.struct("test", "chan").rank("dense"))
    targets, nontargets = (
        {one.name: one.to_numpy() for one in numbered.filter(mask)} for mask in (table["target"], ~table["target"])
    )
    tally = Tally(targets, {by: numbered[by].max() + 1 for by in ("model", "test")}, Cost(c_miss=10))
    figures = tally.figures(tally.count(nontargets))
    assert (figures.eer, figures.eer_per_model, figures.eer_per_test) == pytest.approx(
        (0.056237, 0.026439, 0.015345), abs=5e-7
    )
    assert (figures.models_with_eer, figures.tests_with_eer) == (2987, 3701)
    assert (figures.min_dcf, figures.cllr, figures.min_cllr) == pytest.approx((0.3221, 0.2501, 0.2238), abs=5e-5)
