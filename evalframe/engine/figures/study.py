"""A set's hard trials as an entry of results.json, and in a study what follows from them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from evalframe.engine.figures.concentration import concentration
from evalframe.engine.figures.hard import Search, find_hard, hardest_found, score_name, separate
from evalframe.engine.figures.measuring import measure_part
from evalframe.engine.figures.outcomes import HardOutcome, SetOutcome, SystemOutcome
from evalframe.engine.lists.columns import Columns
from evalframe.engine.lists.matrix import MatrixSet
from evalframe.engine.lists.trials import UNUSED
from evalframe.engine.lists.views import name_rows
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.computed import Computed
from evalframe.engine.storage.store import Grid, fingerprint
from evalframe.engine.work.shapes import Facts
from evalframe.errors import counted
from evalframe.metrics.figures import shortest
from evalframe.metrics.hard import Hard, Thresholds, summarize_hard
from evalframe.metrics.hard_svm import Separator
from evalframe.metrics.ratios import eers_by_ratio

MOST_LISTED_OF_A_MATRIX = 2_000_000  # unless a study asks for them: a full matrix can have gigabytes
PART_FIGURES = ("eer", "min_dcf", "act_dcf", "cllr", "min_cllr")


def study_hard(outcome: SetOutcome) -> HardOutcome | None:
    """Any two measured systems get counts and the common set. The rest is done if the protocol asks for a study."""
    engine, trial_set, stored = outcome.engine, outcome.trial_set, outcome.stored
    if not trial_set.labelled or not ((asked := trial_set.protocol.hard) or len(outcome.compared) > 1):
        return None
    hard, prior = asked or Hard(), trial_set.protocol.cost.priors[0]
    names = hard.compared(outcome.compared, list(outcome.systems))
    systems = [outcome.systems[name] for name in names]
    columns = [system.artifacts["scores"] for system in systems]
    values = [prior.bayes_threshold if hard.at == "act_dcf" else one.measured["thresholds"][hard.at] for one in systems]
    spread = [system.measured["spread"] for system in systems]
    search = Search(
        columns,
        outcome.tables,
        Thresholds(np.array(values), np.array(spread), accepts_ties=hard.at != "eer"),
        hard.at_least or len(names),
        separate(engine, columns, stored, hard) if hard.method == "svm" else None,
        hard.select,
        for_study=bool(asked),
        most_kept=MOST_LISTED_OF_A_MATRIX if isinstance(stored, MatrixSet) and not asked else None,
    )
    found = find_hard(engine, search, len(stored.cells))
    nontargets, targets = found["by_cell"].sum(axis=1).tolist()
    entry: dict[str, Any] = {
        "set": trial_set.name,
        "systems": names,
        "at": hard.at,
        "p_target": None if hard.at == "eer" else prior.p_target,
        "thresholds": values if hard.at == "act_dcf" else _printed(values, columns),
        **summarize_hard(found),
        "svm": None,
        "list": {
            "method": hard.method,
            "at_least": None if search.svm else search.at_least,
            "trials": nontargets + targets,
            "targets": targets,
            "file": f"{'' if asked else 'common-'}hard-trials{trial_set.suffix}.tsv",
        },
        "hardest": _hardest(outcome, columns, hardest_found(found)),
        "study": None,
    }
    result = HardOutcome(entry, found["listed"], found["common"], np.r_[0, found["lengths"].cumsum()])
    if search.svm:
        entry["svm"] = _svm_entry(entry, found, hard) | asdict(search.svm)
    if asked:
        parts = _parts(outcome, result, found["by_cell"], dict(zip(names, systems, strict=True)))
        counts, rocs = (stored.trials - stored.targets, stored.targets), [one.measured["pooled_roc"] for one in systems]
        concentrated, result.groups = concentration(outcome, systems[0], found["listed"], found["by_cell"])
        entry["study"] = {
            **parts,
            "ratios": eers_by_ratio(rocs, counts, hard.eer_ratios, trial_set.protocol.draws, trial_set.protocol.seed),
            **concentrated,
        }
    result.warnings = _warnings(result, search.svm, trial_set.mention)
    return result


def _printed(scores: Sequence[float], columns: Sequence[Artifact]) -> list[float | None]:
    """Each at the precision of its system's scores."""
    typed = (column.dtype("score").type(score) for score, column in zip(scores, columns, strict=True))
    return [shortest(score) if np.isfinite(score) else None for score in typed]


def _hardest(outcome: SetOutcome, columns: Sequence[Artifact], found: dict[str, Any]) -> list[dict[str, Any]]:
    trials = name_rows(outcome.tables, found)
    rows = trials.select("model", "test", target="label").with_columns(systems=found["hard_for"], depth=found["depth"])
    return [row | {"scores": _printed(own, columns)} for row, own in zip(rows.to_dicts(), found["scores"], strict=True)]


def _svm_entry(entry: dict[str, Any], found: Facts, hard: Hard) -> dict[str, Any]:
    listed, common, inside = entry["list"], entry["common"], int(found["inside"][0])
    return {
        "hard": listed["trials"],
        "hard_targets": listed["targets"],
        "tied": int(found["on_boundary"][0]),
        "common_inside": inside,
        "share_of_common": inside / common if common else None,
        "share_in_common": inside / listed["trials"] if listed["trials"] else None,
        **hard.model_dump(include={"select", "C", "balanced", "tolerance"}),
    }


def _warnings(hard: HardOutcome, separator: Separator | None, mention: str) -> list[str]:
    entry, warnings = hard.entry, []
    if hard.common and hard.common.rows < entry["common"]:
        warnings.append(
            f"Only the first {hard.common.rows:,} common hard trials of {mention} are listed. For all, set hard = true."
        )
    if (svm := entry["svm"]) and svm["gap"] > svm["tolerance"]:
        warnings.append(f"The SVM of {mention} stopped at a duality gap of {svm['gap']:.1e}, above its tolerance.")
    if separator and separator.has_no_boundary:
        remedy = "" if svm["balanced"] else " Weigh the classes equally."
        warnings.append(f"The SVM of {mention} gives no weight to any score, so its list means nothing.{remedy}")
    if entry["study"] and (listed := entry["list"])["targets"] in (0, listed["trials"]):
        sizes = f"{counted(listed['trials'], 'trial')} and {counted(listed['targets'], 'target')}"
        warnings.append(f"The hard list of {mention} has {sizes}, so it has no error rates of its own.")
    return warnings


def _parts(outcome: SetOutcome, hard: HardOutcome, by_cell: np.ndarray, systems: dict[str, SystemOutcome]) -> Facts:
    """Each system's figures on the hard list, and on all other trials."""
    listed, labels = hard.listed, outcome.stored.labels
    others = {column: (labels.dtype(column).type, partial(_column, labels, column)) for column in labels.array_names}
    if listed:
        others["label"] = np.int8, partial(_unlisted, labels, listed, hard.starts)
    unlisted = Computed("unlisted", fingerprint([labels, listed]), outcome.trials.grid, others)
    parts: Facts = {"on_list": [], "without_list": []}
    for at, (name, system) in enumerate(systems.items()):
        scores, on_list = system.artifacts["scores"], None
        if listed:
            own = {"score": (scores.dtype("score").type, partial(_column, listed, score_name(at)))}
            grid = Grid("trial", listed.rows, listed.block_rows)
            on_list = Columns(Computed("listed", fingerprint([listed, at]), grid, own), listed, listed)
        without = Columns(scores, outcome.trials.pairs, unlisted)
        parts["on_list"].append(_figures(outcome, name, on_list, by_cell))
        parts["without_list"].append(_figures(outcome, name, without, system.measured["counts"] - by_cell))
    return parts


def _column(table: Artifact, name: str, block: int) -> np.ndarray:
    return table.read(name, [block])


def _unlisted(labels: Artifact, listed: Artifact, starts: np.ndarray, block: int) -> np.ndarray:
    label = labels.read("label", [block]).copy()
    label[listed.take("place", np.arange(*starts[block : block + 2])) - block * labels.block_rows] = UNUSED
    return label


def _figures(outcome: SetOutcome, name: str, columns: Columns | None, counts: np.ndarray) -> Facts:
    breakdown, figures = replace(outcome.trial_set.breakdown, by=(), named=(), sides=()), {}
    if columns and breakdown.has_figures(outcome.stored.cells, counts):
        with outcome.engine.working_for(name):
            part = replace(outcome.stored, trials=int(counts.sum()))
            figures = measure_part(outcome.engine, columns, outcome.trials, part, breakdown)
    sizes = {"name": name, "trials": int(counts.sum()), "targets": int(counts[1].sum())}
    return sizes | {figure: figures.get(figure) for figure in PART_FIGURES}
