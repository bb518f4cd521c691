"""What a run leaves for people to read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from evalframe.engine.outcomes import SetOutcome, SystemOutcome
from evalframe.formats.files import replacing
from evalframe.metrics.costs import Prior
from evalframe.report.plots import PLOTS, Curves, OperatingPoint, save_plot


def write_report(
    folder: Path, results: Mapping[str, Any], outcomes: Sequence[SetOutcome], title: str, formats: Sequence[str]
) -> Iterator[str]:
    """Writes each file, and yields its path from the folder. `formats` are the plots'."""
    for outcome in outcomes:
        trial_set = outcome.trial_set
        if not trial_set.labelled:
            continue
        confusions = {name: one.entry["confusion"] for name, one in outcome.systems.items() if trial_set.of_languages}
        curves = {name: _curves(system) for name, system in outcome.systems.items()}
        for kind, drawn in (dict.fromkeys(PLOTS, curves) | ({"confusion": confusions} if confusions else {})).items():
            names = [f"{kind}{trial_set.suffix}.{ending}" for ending in formats]
            with ExitStack() as stack:
                paths = [stack.enter_context(replacing(folder / name)) for name in names]
                save_plot(kind, drawn, ", ".join(filter(None, [title, trial_set.name])), paths)
            yield from names


def _curves(system: SystemOutcome) -> Curves:
    points, costs = [], system.entry["costs"]
    # The points of two tracks lie on curves of their own, and not on the pooled one.
    for cost in costs if len({cost["track"] for cost in costs}) == 1 else ():
        log_odds = -Prior(cost["p_target"], cost["c_miss"], cost["c_fa"]).bayes_threshold
        points += [
            OperatingPoint(kind, cost["p_target"], log_odds, **rates) for kind, rates in cost["points"].items() if rates
        ]
    arrays = {name.removeprefix("curve_"): one for name, one in system.measured.items() if name.startswith("curve_")}
    return Curves(eer=system.entry["eer"], threshold=system.entry["threshold"], points=points, **arrays)
