"""The tables of a set's figures. Each builder takes the entries of its systems, and gives no table or one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from evalframe.errors import counted
from evalframe.metrics.intervals import RESAMPLED
from evalframe.metrics.languages import confusion_rows
from evalframe.report.cells import (
    Cell,
    Entry,
    Row,
    Show,
    Table,
    cost,
    count,
    number,
    percent,
    shaded,
    span,
    system_columns,
    with_span,
)

MOST_LANGUAGES_SHOWN = 25
CAVG_NAMES = {
    "lre07-closed": "LRE07 closed set",
    "lre07-open": "LRE07 open set",
    "lre17-beta1": "LRE17 beta = 1",
    "lre17-beta9": "LRE17 beta = 9",
    "lre17": "LRE17 mean of both betas",
}
COLUMNS: dict[str, tuple[str, Show]] = {
    "eer": ("EER %", percent),
    "cavg": ("Cavg", cost),
    "accuracy": ("accuracy %", percent),
    "min_dcf": ("minDCF", cost),
    "act_dcf": ("actDCF", cost),
    "act_dcf_decisions": ("decisions", cost),
    "cllr": ("Cllr", cost),
    "min_cllr": ("minCllr", cost),
    "eer_per_model": ("EER/model %", percent),
    "eer_per_test": ("EER/test %", percent),
}
RESAMPLED_HEADINGS = [COLUMNS[key][0] for key in RESAMPLED]
OPTIMISTIC = {
    "trained_on_trials": "* Learnt from these trials, so optimistic.",
    "optimistic": "\N{DAGGER} The best point of a sweep on these trials, so optimistic.",
}


def figure_cells(entries: Sequence[Entry]) -> tuple[list[str], list[list[Cell]]]:
    """The headings of the figures that any entry has, and each entry's cells."""
    columns = {key: column for key, column in COLUMNS.items() if any(one.get(key) is not None for one in entries)}
    rows = []
    for entry in entries:
        ci = entry.get("ci") or {}
        row = {
            heading: with_span(show, entry.get(key), ci[key]) if key in ci else show(entry.get(key))
            for key, (heading, show) in columns.items()
        }
        for one in entry.get("miss_at", ()):
            row[f"miss % at {100 * one['false_alarm']:g}% FA"] = percent(one["miss"])
        for one in entry.get("false_alarm_at", ()):
            row[f"FA % at {100 * one['miss']:g}% miss"] = percent(one["false_alarm"])
        rows.append(row)
    headings, missing = list(dict.fromkeys(heading for row in rows for heading in row)), count(None)
    return headings, [[row.get(heading, missing) for heading in headings] for row in rows]


def _starred(cell: Cell, entry: Entry) -> Cell:
    if seen := entry["trained_on_trials"]:
        cell = Cell(f"{cell.text}*", {**cell.plain, "learnt from trials": seen})
    if entry.get("optimistic"):
        cell = Cell(f"{cell.text}\N{DAGGER}", {**cell.plain, "chosen on these trials": "yes"})
    return cell


def _optimism(entries: Sequence[Entry]) -> list[str]:
    return [note for key, note in OPTIMISTIC.items() if any(one.get(key) for one in entries)]


def _name(entry: Entry) -> Cell:
    return _starred(Cell(entry["name"], {"": entry["name"]}), entry)


def size_text(systems: Sequence[Entry]) -> str:
    first = systems[0]
    trials, dropped = f"{first['trials']:,} trials", f", {first['dropped']:,} more dropped" * bool(first["dropped"])
    if first["targets"] is None:
        return f"{trials}{dropped}, without labels. Scored by: {', '.join(one['name'] for one in systems)}."
    return f"{trials}, {first['targets']:,} targets{dropped}"


def headline(systems: Sequence[Entry]) -> str:
    return (f"Set {name}: " if (name := systems[0]["set"]) else "") + size_text(systems)


def results_table(systems: Sequence[Entry], definition: str) -> Table:
    headings, cells = figure_cells(systems)
    rows = [[_name(one), *row] for one, row in zip(systems, cells, strict=True)]
    about = systems[0]["ci"]
    asides = " ".join([f"In brackets: {_drawn(about)}.", *_interval_doubts(about)]) if about else ""
    return Table(
        "results", headline(systems), ["system", *headings], rows, 1, list(_legend(systems, definition)), asides
    )


def is_weighted(entry: Entry) -> bool:
    return any(cost["equalized"] or cost["track"] != entry["costs"][0]["track"] for cost in entry["costs"])


def definitions(first: Entry, definition: str) -> str:
    """What the EER and the DCF of an entry's set mean."""
    tracks = []
    for track, grouped in groupby(first["costs"], key=lambda cost: cost["track"]):
        costs = list(grouped)
        priors = " and ".join(f"{cost['p_target']:g}" for cost in costs)
        text = f"{f'{track}: ' if track else ''}{'mean over ' * (len(costs) > 1)}Ptarget = {priors}"
        text += f", Cmiss = {costs[0]['c_miss']:g}, Cfa = {costs[0]['c_fa']:g}"
        tracks.append(text + (f", equalized over {', '.join(costs[0]['equalized'])}" if costs[0]["equalized"] else ""))
    weighing = ", pooled" if len(tracks) > 1 else ", equalized" if first["costs"][0]["equalized"] else ""
    return f"EER: {definition}{weighing}. DCF: normalized, {'the mean of ' * (len(tracks) > 1)}{'; and '.join(tracks)}."


def with_definitions(table: Table | None, first: Entry, definition: str) -> Table | None:
    """For a table that may be read apart from the results'."""
    return table and replace(table, notes=[*table.notes, definitions(first, definition)])


def _legend(systems: Sequence[Entry], definition: str) -> Iterator[str]:
    yield definitions(first := systems[0], definition)
    yield "actDCF and Cllr read scores as natural-log likelihood ratios." + " Cllr is pooled." * is_weighted(first)
    if first["confusion"]:
        yield from _language_legend(systems)
    if any(one["act_dcf_decisions"] is not None for one in systems):
        yield "decisions: the DCF of the submitted decisions."
    if first["models_with_eer"] is not None:
        sizes = f"{counted(first['models_with_eer'], 'model')} and {counted(first['tests_with_eer'], 'test')}"
        yield f"Means: over the {sizes} that have both classes."
    yield from _optimism(systems)


def _language_legend(systems: Sequence[Entry]) -> Iterator[str]:
    first = systems[0]
    yield f"Cavg: {CAVG_NAMES[first['cavg_form']]}, over {counted(first['cavg_languages'], 'language')}."
    if outside := round(sum(first["confusion"]["out_of_set"])):
        yield f"Out of set: {counted(outside, 'test')}, non-targets for all, but not in accuracy or closed-set Cavg."
    if converted := [one["name"] for one in systems if one["ratios"]]:
        yield f"Log-likelihoods, turned into ratios against the other languages: {', '.join(converted)}."


def cavg_table(systems: Sequence[Entry]) -> Table | None:
    if not systems[0]["cavg_forms"] or systems[0]["cavg_forms"]["lre17"] is None:
        return None
    forms = [form for form in CAVG_NAMES if any(one["cavg_forms"][form] is not None for one in systems)]
    rows = [[_name(one), *(cost(one["cavg_forms"][form]) for form in forms)] for one in systems]
    decided = ", ".join(one["name"] for one in systems if one["cavg_by_decisions"])
    notes = [f"The LRE07 forms take the submitted decisions of: {decided}."] * bool(decided)
    title = "Cavg, deciding as if scores were log-likelihood ratios"
    return Table("cavg", title, ["system", *(CAVG_NAMES[form] for form in forms)], rows, 1, notes)


def confusion_table(systems: Sequence[Entry]) -> Table | None:
    confusion = systems[0]["confusion"]
    if len(systems) > 1 or not confusion or len(confusion["languages"]) > MOST_LANGUAGES_SHOWN:
        return None
    rows: list[Row] = [
        [name, *(shaded(Cell(f"{round(tests, 2)}", {"": tests}), tests, sum(row)) for tests in row)]
        for name, row in confusion_rows(confusion).items()
    ]
    title = "Tests by their language, and the highest-scoring one"
    return Table("confusion", title, ["language", *confusion["languages"]], rows)


def priors_table(systems: Sequence[Entry]) -> Table | None:
    if len(systems[0]["costs"]) < 2:
        return None

    def prior(one: Entry) -> Cell:
        text, track = f"{one['p_target']:g}", one["track"]
        return Cell(f"{track} {text}" if track else text, {"": one["p_target"]} | ({"track": track} if track else {}))

    rows = [
        [_name(system), prior(one), *(COLUMNS[key][1](one[key]) for key in RESAMPLED)]
        for system in systems
        for one in system["costs"]
    ]
    return Table("priors", "Figures at each prior", ["system", "Ptarget", *RESAMPLED_HEADINGS], rows, 2, headline="")


def conditions_table(systems: Sequence[Entry]) -> Table | None:
    pairs = [(one, one["conditions"][at]) for at in range(len(systems[0]["conditions"])) for one in systems]
    headings, cells = figure_cells([condition for _, condition in pairs])
    rows = [
        [condition["name"], _name(one), count(condition["trials"]), count(condition["targets"]), *row]
        for (one, condition), row in zip(pairs, cells, strict=True)
    ]
    header = ["condition", "system", "trials", "targets", *headings]
    return Table("conditions", "Figures by condition", header, rows, 2, headline="") if rows else None


def condition_eers_table(systems: Sequence[Entry]) -> Table | None:
    """The systems side by side."""
    if len(systems) < 2 or not systems[0]["conditions"]:
        return None
    most = max(condition["eer"] or 0 for one in systems for condition in one["conditions"])
    rows = [
        [
            own[0]["name"],
            count(own[0]["trials"]),
            count(own[0]["targets"]),
            *(shaded(percent(one["eer"]), one["eer"], most) for one in own),
        ]
        for own in zip(*(one["conditions"] for one in systems), strict=True)
    ]
    headings, key = system_columns([one["name"] for one in systems])
    return Table("eer-by-condition", "EER % by condition", ["condition", "trials", "targets", *headings], rows, 1, key)


def _drawn(about: Entry) -> str:
    return f"{about['level']:.0%} intervals, from {about['draws']:,} draws of {about['units']:,} {about['unit']}s"


def _interval_doubts(about: Entry) -> Iterator[str]:
    if about["models_without_speaker"] or about["tests_without_speaker"]:
        yield (
            f"No speaker is known for {about['models_without_speaker']:,} models and "
            f"{about['tests_without_speaker']:,} tests, so the intervals may be too narrow. See --meta."
        )


def intervals_table(systems: Sequence[Entry]) -> Table | None:
    """For the terminal, which leaves out the intervals of `results_table`."""
    if not (about := systems[0]["ci"]):
        return None
    rows = [[_name(one), *(span(COLUMNS[key][1], one["ci"][key]) for key in RESAMPLED)] for one in systems]
    return Table("intervals", _drawn(about), ["system", *RESAMPLED_HEADINGS], rows, 1, list(_interval_doubts(about)))


def differences_table(comparisons: Sequence[Entry]) -> Table | None:
    rows: list[Row] = [
        [
            Cell(" - ".join(one["systems"]), dict(zip(("first", "second"), one["systems"], strict=True))),
            COLUMNS[key][0],
            COLUMNS[key][1](one[key]["difference"]),
            span(COLUMNS[key][1], one[key]["interval"]),
            number(one[key]["p"], ".3f"),
        ]
        for one in comparisons
        for key in RESAMPLED[:2]
    ]
    header = ["systems", "figure", "difference", "interval", "p"]
    return Table("differences", "Paired differences, on the same draws", header, rows, 2) if rows else None


def lists_table(entries: Sequence[Entry], definition: str) -> Table | None:
    """From the entries of all sets."""
    cells, meanings = {}, {}
    for one in entries:
        if one["targets"] is not None:
            eer, dcf = percent(one["eer"]), cost(one["min_dcf"])
            both = Cell(f"{eer.text} / {dcf.text}", {"EER %": eer.plain[""], "minDCF": dcf.plain[""]})
            cells[one["name"], one["set"]] = _starred(both, one)
            meanings[one["set"] or "(protocol)"] = definitions(one, definition)
    names, sets = (list(dict.fromkeys(pair[at] for pair in cells)) for at in (0, 1))
    rows = [[name, *(cells.get((name, one), Cell("-", {})) for one in sets)] for name in names]
    header = ["system", *(one or "(protocol)" for one in sets)]
    asides = " ".join(_optimism(entries))
    notes = [f"{name}: {text}" for name, text in meanings.items()]
    if len({*meanings.values()}) == 1:
        asides, notes = " ".join([*{*meanings.values()}, asides]).strip(), []
    return Table("by-list", "EER % / minDCF by list", header, rows, 1, notes, asides) if len(sets) > 1 else None
