"""Results and job sizes as plain text."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from evalframe.metrics.costs import Cost


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Never narrowed to the terminal, which would cut digits off."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for first, *rest in lines)


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.2f}"


def _cost(cost: float | None) -> str:
    return "-" if cost is None else f"{cost:.4f}"


def results_text(results: Mapping[str, Any]) -> str:
    parts = []
    hard = {entry["set"]: entry for entry in results["hard"]}
    for name, entries in groupby(results["systems"], key=lambda entry: entry["set"]):
        parts.append(_figures_text(name, list(entries), results["eer_definition"]))
        if name in hard:
            parts.append(_hard_text(hard[name]))
    return "\n\n".join(parts)


def _figures_text(name: str | None, systems: Sequence[Mapping[str, Any]], definition: str) -> str:
    first = systems[0]
    title = f"{f'Set {name}: ' if name else ''}{first['trials']:,} trials"
    dropped = f", {first['dropped']:,} more dropped" if first["dropped"] else ""
    if first["targets"] is None:
        return f"{title}{dropped}, without labels. Scored by: {', '.join(one['name'] for one in systems)}."
    rows = [
        [
            one["name"],
            _percent(one["eer"]),
            _cost(one["min_dcf"]),
            _percent(one["eer_per_model"]),
            _percent(one["eer_per_test"]),
        ]
        for one in systems
    ]
    cost = Cost(**{key: first["costs"][0][key] for key in Cost.model_fields})
    return "\n".join(
        [
            f"{title}, {first['targets']:,} targets{dropped}",
            _table(["system", "EER %", "minDCF", "EER/model %", "EER/test %"], rows),
            f"EER: {definition}. minDCF: normalized, {cost}.",
            f"Means: over the {first['models_with_eer']:,} models and {first['tests_with_eer']:,} tests "
            "that have both classes.",
        ]
    )


def _hard_text(hard: Mapping[str, Any]) -> str:
    rows = [
        [name, f"{count:,}", *map(_percent, overlaps)]
        for name, count, overlaps in zip(hard["systems"], hard["per_system"], hard["overlap"], strict=True)
    ]
    return "\n".join(
        [
            "Hard trials, and their overlap in % (50 is the same trials)",
            _table(["system", "hard", *hard["systems"]], rows),
            f"Hard for every system: {hard['common']:,}, of which {hard['common_targets']:,} are targets.",
        ]
    )


def records_text(records: Sequence[Mapping[str, object]]) -> str:
    def cell(value: object) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int | float) else str(value)

    header = [name.replace("_", " ") for name in records[0]]
    return _table(header, [[cell(value) for value in record.values()] for record in records])
