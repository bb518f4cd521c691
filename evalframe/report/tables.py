"""Results and job sizes as plain text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from evalframe.errors import counted
from evalframe.metrics.intervals import RESAMPLED
from evalframe.metrics.languages import confusion_rows

Entry = Mapping[str, Any]
MOST_LANGUAGES_SHOWN = 25
CAVG_NAMES = {
    "lre07-closed": "LRE07 closed set",
    "lre07-open": "LRE07 open set",
    "lre17-beta1": "LRE17 beta = 1",
    "lre17-beta9": "LRE17 beta = 9",
    "lre17": "LRE17 mean of both betas",
}


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Never narrowed to the terminal, which would cut digits off. The first `labels` columns are set to the left."""
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(
        "  ".join([*map(str.ljust, line[:labels], widths), *map(str.rjust, line[labels:], widths[labels:])])
        for line in lines
    )


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.3f}"


def _cost(cost: float | None) -> str:
    return "-" if cost is None else f"{cost:.4f}"


COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "eer": ("EER %", _percent),
    "cavg": ("Cavg", _cost),
    "accuracy": ("accuracy %", _percent),
    "min_dcf": ("minDCF", _cost),
    "act_dcf": ("actDCF", _cost),
    "act_dcf_decisions": ("decisions", _cost),
    "cllr": ("Cllr", _cost),
    "min_cllr": ("minCllr", _cost),
    "eer_per_model": ("EER/model %", _percent),
    "eer_per_test": ("EER/test %", _percent),
}


def _cells(entries: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    """The headings of the figures that any entry has, and each entry's cells."""
    rows = []
    for entry in entries:
        row = {
            heading: show(entry.get(key))
            for key, (heading, show) in COLUMNS.items()
            if any(one.get(key) is not None for one in entries)
        }
        row |= {f"miss % at {100 * one['false_alarm']:g}% FA": _percent(one["miss"]) for one in entry["miss_at"]}
        rows.append(
            row
            | {f"FA % at {100 * one['miss']:g}% miss": _percent(one["false_alarm"]) for one in entry["false_alarm_at"]}
        )
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    return headings, [[row.get(heading, "-") for heading in headings] for row in rows]


def _name(entry: Entry) -> str:
    return entry["name"] + "*" * bool(entry["trained_on_trials"])


def results_text(results: Entry) -> str:
    parts = []
    for name, grouped in groupby(results["systems"], key=lambda entry: entry["set"]):
        systems = list(grouped)
        parts.append(_figures_text(name, systems, results["eer_definition"]))
        if systems[0]["cavg_forms"] and systems[0]["cavg_forms"]["lre17"] is not None:
            parts.append(_cavg_text(systems))
        if len(systems) == 1 and systems[0]["confusion"]:
            parts += _confusion_text(systems[0]["confusion"])
        if len(systems[0]["costs"]) > 1:
            parts.append(_priors_text(systems))
        if systems[0]["conditions"]:
            parts.append(_conditions_text(systems))
        if systems[0]["ci"]:
            parts += _intervals_text(systems, [one for one in results["comparisons"] if one["set"] == name])
        parts += [_hard_text(one) for one in results["hard"] if one["set"] == name]
    labelled = [entry for entry in results["systems"] if entry["targets"] is not None]
    if len({entry["set"] for entry in labelled}) > 1:
        parts.append(_by_lists_text(labelled))
    return "\n\n".join(parts)


def _figures_text(name: str | None, systems: Sequence[Entry], definition: str) -> str:
    first = systems[0]
    title = f"{f'Set {name}: ' if name else ''}{first['trials']:,} trials"
    dropped = f", {first['dropped']:,} more dropped" if first["dropped"] else ""
    if first["targets"] is None:
        return f"{title}{dropped}, without labels. Scored by: {', '.join(one['name'] for one in systems)}."
    headings, cells = _cells(systems)
    table = _table(["system", *headings], [[_name(one), *row] for one, row in zip(systems, cells, strict=True)])
    return "\n".join([f"{title}, {first['targets']:,} targets{dropped}", table, *_legend(systems, definition)])


def _legend(systems: Sequence[Entry], definition: str) -> Iterator[str]:
    first, tracks = systems[0], []
    for track, grouped in groupby(first["costs"], key=lambda cost: cost["track"]):
        costs = list(grouped)
        priors = " and ".join(f"{cost['p_target']:g}" for cost in costs)
        text = f"{f'{track}: ' if track else ''}{'mean over ' * (len(costs) > 1)}Ptarget = {priors}"
        text += f", Cmiss = {costs[0]['c_miss']:g}, Cfa = {costs[0]['c_fa']:g}"
        tracks.append(text + (f", equalized over {', '.join(costs[0]['equalized'])}" if costs[0]["equalized"] else ""))
    weighing = ", pooled" if len(tracks) > 1 else ", equalized" if first["costs"][0]["equalized"] else ""
    yield f"EER: {definition}{weighing}. DCF: normalized, {'the mean of ' * (len(tracks) > 1)}{'; and '.join(tracks)}."
    yield "actDCF and Cllr read scores as natural-log likelihood ratios." + " Cllr is pooled." * bool(weighing)
    if first["confusion"]:
        yield from _language_legend(systems)
    if any(one["act_dcf_decisions"] is not None for one in systems):
        yield "decisions: the DCF of the submitted decisions."
    if first["models_with_eer"] is not None:
        sizes = f"{counted(first['models_with_eer'], 'model')} and {counted(first['tests_with_eer'], 'test')}"
        yield f"Means: over the {sizes} that have both classes."
    if any(one["trained_on_trials"] for one in systems):
        yield "* Learnt from these trials, so optimistic."


def _language_legend(systems: Sequence[Entry]) -> Iterator[str]:
    first = systems[0]
    yield f"Cavg: {CAVG_NAMES[first['cavg_form']]}, over {counted(first['cavg_languages'], 'language')}."
    if outside := round(sum(first["confusion"]["out_of_set"])):
        yield f"Out of set: {counted(outside, 'test')}, non-targets for all, but not in accuracy or closed-set Cavg."
    if converted := [one["name"] for one in systems if one["ratios"]]:
        yield f"Log-likelihoods, turned into ratios against the other languages: {', '.join(converted)}."


def _cavg_text(systems: Sequence[Entry]) -> str:
    forms = [form for form in CAVG_NAMES if any(one["cavg_forms"][form] is not None for one in systems)]
    rows = [[_name(one), *(_cost(one["cavg_forms"][form]) for form in forms)] for one in systems]
    decided = ", ".join(one["name"] for one in systems if one["cavg_by_decisions"])
    lines = [
        "Cavg, deciding as if scores were log-likelihood ratios",
        _table(["system", *(CAVG_NAMES[form] for form in forms)], rows),
    ]
    return "\n".join(lines + [f"The LRE07 forms take the submitted decisions of: {decided}."] * bool(decided))


def _confusion_text(confusion: Entry) -> list[str]:
    if len(confusion["languages"]) > MOST_LANGUAGES_SHOWN:
        return []
    rows = [[name, *(f"{round(count, 2)}" for count in row)] for name, row in confusion_rows(confusion).items()]
    return [
        "Tests by their language, and the highest-scoring one\n" + _table(["language", *confusion["languages"]], rows)
    ]


def _priors_text(systems: Sequence[Entry]) -> str:
    rows = [
        [
            _name(one),
            " ".join(filter(None, [cost["track"], f"{cost['p_target']:g}"])),
            *(COLUMNS[key][1](cost[key]) for key in RESAMPLED),
        ]
        for one in systems
        for cost in one["costs"]
    ]
    return _table(["system", "Ptarget", *(COLUMNS[key][0] for key in RESAMPLED)], rows, 2)


def _conditions_text(systems: Sequence[Entry]) -> str:
    pairs = [(one, one["conditions"][at]) for at in range(len(systems[0]["conditions"])) for one in systems]
    headings, cells = _cells([condition for _, condition in pairs])
    rows = [
        [condition["name"], _name(one), f"{condition['trials']:,}", f"{condition['targets']:,}", *row]
        for (one, condition), row in zip(pairs, cells, strict=True)
    ]
    return _table(["condition", "system", "trials", "targets", *headings], rows, 2)


def _range(key: str, ends: Sequence[float] | None) -> str:
    return " to ".join(map(COLUMNS[key][1], ends)) if ends else "-"


def _intervals_text(systems: Sequence[Entry], comparisons: Sequence[Entry]) -> Iterator[str]:
    about = systems[0]["ci"]
    lines = [f"{about['level']:.0%} intervals, from {about['draws']:,} draws of {about['units']:,} {about['unit']}s"]
    rows = [[_name(one), *(_range(key, one["ci"][key]) for key in RESAMPLED)] for one in systems]
    lines.append(_table(["system", *(COLUMNS[key][0] for key in RESAMPLED)], rows))
    if about["models_without_speaker"] or about["tests_without_speaker"]:
        lines.append(
            f"No speaker is known for {about['models_without_speaker']:,} models and "
            f"{about['tests_without_speaker']:,} tests, so the intervals may be too narrow. See --meta."
        )
    yield "\n".join(lines)
    rows = [
        [
            " - ".join(one["systems"]),
            COLUMNS[key][0],
            COLUMNS[key][1](one[key]["difference"]),
            _range(key, one[key]["interval"]),
            f"{one[key]['p']:.3f}",
        ]
        for one in comparisons
        for key in RESAMPLED[:2]
    ]
    if rows:
        yield "Paired differences, on the same draws\n" + _table(
            ["systems", "figure", "difference", "interval", "p"], rows, 2
        )


def _hard_text(hard: Entry) -> str:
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


def _by_lists_text(entries: Sequence[Entry]) -> str:
    cells = {
        (one["name"], one["set"]): f"{_percent(one['eer'])} / {_cost(one['min_dcf'])}"
        + "*" * bool(one["trained_on_trials"])
        for one in entries
    }
    names, sets = (list(dict.fromkeys(column)) for column in zip(*cells, strict=True))
    rows = [[name, *(cells.get((name, one), "-") for one in sets)] for name in names]
    return "EER % / minDCF by list\n" + _table(["system", *(one or "(protocol)" for one in sets)], rows)


def records_text(records: Sequence[Mapping[str, object]]) -> str:
    def cell(value: object) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int | float) else str(value)

    header = [name.replace("_", " ") for name in records[0]]
    return _table(header, [[cell(value) for value in record.values()] for record in records])
