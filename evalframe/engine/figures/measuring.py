"""One system's figures on one set: from passes over a list's stored scores, or over a full matrix."""

from functools import partial
from operator import or_

import numpy as np

from evalframe.engine.figures.confusion import count_languages
from evalframe.engine.figures.counting import count_matrix
from evalframe.engine.figures.ranking import rank_list
from evalframe.engine.lists.columns import Columns
from evalframe.engine.lists.matrix import MatrixSet
from evalframe.engine.lists.rows import Rows
from evalframe.engine.lists.trials import StoredSet, StoredTrials
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.store import Block
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.metrics.curves import CURVE_RATES, QUARTILES, curves_of
from evalframe.metrics.figures import GROUPED_FIGURES, Findings, figures_of
from evalframe.plan.conditions import Breakdown
from evalframe.plan.trial_set import TrialSet

VERSION = 2
FIGURES_BYTES, BYTES_PER_ID = 80_000, 24  # for a forecast


def measure(engine: Engine, scores: Artifact, trials: StoredTrials, stored: StoredSet, trial_set: TrialSet) -> Facts:
    """`figures` for results.json, the arrays of the plots, and the artifacts `per_model` and `per_test`."""
    columns, breakdown = Columns(scores, trials.pairs, stored.labels), trial_set.breakdown
    inputs = [VERSION, columns, breakdown]
    if isinstance(stored, MatrixSet):
        find = partial(count_matrix, engine, scores, stored, breakdown, trial_set.protocol.cllr)
        inputs.append(trial_set.protocol.cllr)
    else:
        find = partial(rank_list, engine, columns, trials, stored, breakdown)
    rows = Rows.of(trials, stored) if trial_set.of_languages else None
    recipe = Recipe(
        "figures", inputs, whole_bytes=FIGURES_BYTES + BYTES_PER_ID * (trials.keying.models + trials.keying.tests)
    )
    return engine.remembered(recipe, lambda: _facts(engine, columns, find(), trial_set, rows))


def measure_part(
    engine: Engine,
    columns: Columns,
    trials: StoredTrials,
    stored: StoredSet,
    breakdown: Breakdown,
    rows: Rows | None = None,
) -> Facts:
    """The figures of some of a set's trials, of which `stored` has the number. With their `rows`, Cavg too."""

    def work() -> Facts:
        return _entries(engine, columns, rank_list(engine, columns, trials, stored, breakdown), breakdown, rows)[0]

    return engine.remembered(Recipe("part-figures", [VERSION, columns, breakdown, bool(rows)]), work)


def _entries(engine: Engine, columns: Columns, found: Findings, breakdown: Breakdown, rows: Rows | None) -> list[Facts]:
    entries = [figures_of(condition, found.summaries, found.sums, breakdown.wanted) for condition in found.conditions]
    if rows and (form := breakdown.cost.cavg):
        return list(
            map(or_, entries, count_languages(engine, rows, columns.scores, found.conditions, form), strict=True)
        )
    return entries


def _facts(engine: Engine, columns: Columns, found: Findings, trial_set: TrialSet, rows: Rows | None) -> Facts:
    conditions, summaries, wanted = found.conditions, found.summaries, trial_set.breakdown.wanted
    whole, *parts = _entries(engine, columns, found, trial_set.breakdown, rows)
    whole["conditions"] = [
        dict(condition.heading) | figures for condition, figures in zip(conditions[1:], parts, strict=True)
    ]
    pooled, primary = (summaries[view] for view in (conditions[0].pooled, conditions[0].primary))
    low, high = pooled.roc.target_quantiles(QUARTILES).tolist()
    facts: Facts = {
        "figures": whole | dict.fromkeys(GROUPED_FIGURES),
        "counts": found.sums.counts,
        "constant": found.is_constant,
        "thresholds": {
            "eer": float(pooled.roc.threshold()),
            "min_dcf": primary.roc.cheapest_threshold(conditions[0].tracks[0].priors[0]),
        },
        "spread": high - low or 1.0,
        "pooled_roc": np.array(pooled.roc.landmarks(CURVE_RATES).points()),  # the same corners, however it was ranked
        "corners": np.unique(np.concatenate([summaries[view].roc.score for view in conditions[0].views])),
    }
    curves = curves_of(primary, found.plot_thresholds)
    facts |= {f"curve_{name}": one for name, one in curves.items()}
    for side, (counts, eers) in found.per_id.items():
        block = partial(Block, other={"counts": counts, "eer": eers})
        recipe = Recipe(f"per-{side}", [VERSION, columns, wanted.eer], blocks=[block])
        facts[f"per_{side}"], defined = engine.map(recipe, here=True)[0], eers[~np.isnan(eers)]
        facts["figures"] |= {
            f"eer_per_{side}": float(defined.mean()) if len(defined) else None,
            f"{side}s_with_eer": len(defined),
        }
    return facts
