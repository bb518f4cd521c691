"""The tables of a set's hard trials. Each builder takes its entry of results["hard"], and gives no table or one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalframe.errors import counted
from evalframe.formats.files import suffix_of
from evalframe.report.cells import (
    Cell,
    Entry,
    Table,
    are_numbered,
    count,
    expected,
    number,
    percent,
    score,
    shaded,
    share,
    system_columns,
    with_span,
)
from evalframe.report.figure_tables import figure_cells

SAME_TRIALS = 0.5  # the overlap of a system with itself


def threshold_name(hard: Entry) -> str:
    name = {"eer": "EER", "min_dcf": "minDCF", "act_dcf": "Bayes"}[hard["at"]]
    return f"{name} threshold" + (f" for Ptarget = {hard['p_target']:g}" if hard["p_target"] else "")


def list_text(hard: Entry) -> str:
    """What the hard list is."""
    listed, systems = hard["list"], len(hard["systems"])
    if listed["method"] == "svm":
        rule = "the SVM's support vectors" if hard["svm"]["select"] == "support" else "those that the SVM gets wrong"
    elif listed["at_least"] in (None, systems):
        rule = "those that are hard for every system"
    else:
        rule = f"those that are hard for at least {listed['at_least']} of the {systems} systems"
    sizes = f"{counted(listed['trials'], 'trial')}, with {counted(listed['targets'], 'target')}"
    return f"The hard list has {sizes}: {rule}. It is in {listed['file']}."


def overlap_table(hard: Entry, narrow: bool = True) -> Table:
    """Runs of earlier versions have no expected values."""
    systems, by_chance = hard["systems"], hard.get("overlap_expected")
    numbered = narrow and are_numbered(systems)

    def cell(one: int, other: int) -> Cell:
        overlap, chance = hard["overlap"][one][other], by_chance and by_chance[one][other]
        own, beside = percent(overlap, 1 if numbered else 3), percent(chance).plain[""]
        aside = "" if chance is None else expected(100 * chance).text
        return shaded(Cell(own.text, {**own.plain, "expected": beside}, aside), overlap, SAME_TRIALS)

    rows = [
        [
            Cell(f"{at + 1} {name}", {"": name}) if numbered else name,
            count(hard["per_system"][at]),
            *(cell(at, other) for other in range(len(systems))),
        ]
        for at, name in enumerate(systems)
    ]
    notes = [f"Hard for every system: {hard['common']:,}, of which {hard['common_targets']:,} are targets."]
    if "common_expected" in hard:
        notes.append(f"Systems that err independently would share {expected(hard['common_expected']).text} trials.")
    header = ["system", "hard", *(system_columns(systems)[0] if numbered else systems)]
    title = "Hard trials, and their overlap in % (50 is the same trials)"
    asides = "In brackets: the overlap in % that is expected of systems that err independently."
    return Table("overlap", title, header, rows, 1, notes, asides)


def chance_overlap_text(hard: Entry) -> Iterator[str]:
    """For the terminal, which leaves out the expected values of `overlap_table`."""
    if values := [100 * one for row in hard["overlap_expected"] for one in row if one is not None]:
        ends = dict.fromkeys(expected(end).text for end in (min(values), max(values)))
        yield f"Such systems would overlap by {' to '.join(ends)}%."


def thresholds_table(hard: Entry) -> Table:
    columns = (hard[key] for key in ("systems", "thresholds", "per_system", "per_system_targets", "tied"))
    rows = [
        [name, score(threshold), *map(count, (trials, targets, trials - targets, tied)), share(trials, hard["trials"])]
        for name, threshold, trials, targets, tied in zip(*columns, strict=True)
    ]
    header = ["system", "threshold", "hard", "targets", "non-targets", "tied", "% of trials"]
    notes = ["tied: trials whose score equals the threshold."]
    notes += ["A system with no threshold rejects every trial."] * (None in hard["thresholds"])
    return Table("hard-thresholds", f"Hard trials at the {threshold_name(hard)}", header, rows, 1, notes)


def counts_table(hard: Entry) -> Table:
    def cells(one: Entry) -> list[Cell]:
        return [count(one["trials"]), count(one["targets"]), expected(one["expected"])]

    rows = [[count(one["systems"]), *cells(one["exactly"]), *cells(one["at_least"])] for one in hard["counts"]]
    header = ["k", "exactly k", "targets", "expected", "at least k"]
    # Each heading is used twice, which a CSV file must spell out.
    again = [Cell(heading, {"": f"at least k {heading}"}) for heading in ("targets", "expected")]
    notes = ["targets: the targets among them. expected: their number, if systems erred independently."]
    return Table("hard-counts", "Trials that are hard for k systems", [*header, *again], rows, 1, notes)


def svm_table(hard: Entry) -> Table | None:
    if not (svm := hard["svm"]):
        return None
    columns = hard["systems"], svm["weights"], svm["means"], svm["deviations"]
    rows = [[name, *map(score, values)] for name, *values in zip(*columns, strict=True)]
    chosen = "takes as support vectors" if svm["select"] == "support" else "gets wrong"
    inside = f"They include {svm['common_inside']:,} of the {hard['common']:,} that are hard for every system"
    if svm["common_inside"]:
        inside += f" ({svm['share_of_common']:.1%}), which make up {svm['share_in_common']:.1%} of them"
    notes = [
        f"The SVM {chosen} {counted(svm['hard'], 'trial')}, with {counted(svm['hard_targets'], 'target')}.",
        f"{inside}.",
        f"Bias {score(svm['bias']).text}, C = {svm['C']:g}, classes {'balanced' if svm['balanced'] else 'unweighted'}; "
        f"gap {svm['gap']:.2g} at tolerance {svm['tolerance']:g}; passes: {svm['passes']:,}.",
    ]
    notes += [f"{counted(svm['tied'], 'trial')} on its boundary, neither right nor wrong."] * bool(svm["tied"])
    header = ["system", "weight", "mean", "deviation"]
    return Table("hard-svm", "A linear SVM on the systems' standardized scores", header, rows, 1, notes)


def hardest_table(hard: Entry) -> Table | None:
    rows = [
        [
            one["model"],
            one["test"],
            "target" if one["target"] else "non-target",
            count(one["systems"]),
            number(one["depth"], ".2f"),
            *map(score, one["scores"]),
        ]
        for one in hard["hardest"]
    ]
    headings, key = system_columns(hard["systems"])
    notes = [
        "hard for: the number of systems. The last columns are the systems' scores.",
        "depth: the mean distance past the thresholds, each in interquartile ranges of that system's target scores.",
    ]
    header = ["model", "test", "label", "hard for", "depth", *headings]
    return Table("hardest", "The hardest trials", header, rows, 3, notes + key) if rows else None


def _figures_table(name: str, where: str, entries: Sequence[Entry]) -> Table:
    headings, cells = figure_cells(entries)
    title = f"Figures {where}: {counted(entries[0]['trials'], 'trial')}, {counted(entries[0]['targets'], 'target')}"
    rows = [[one["name"], *row] for one, row in zip(entries, cells, strict=True)]
    notes = ["Figures need both targets and non-targets, so there are none."] * (not headings)
    return Table(name, title, ["system", *headings], rows, 1, notes)


def on_list_table(hard: Entry) -> Table:
    table = _figures_table("on-list", "on the hard list", hard["study"]["on_list"])
    note = "The list was chosen for the systems' errors, so EERs are high. Near 100% is normal where all err."
    return replace(table, notes=table.notes or [note])


def without_list_table(hard: Entry) -> Table:
    return _figures_table("without-list", "without the hard list", hard["study"]["without_list"])


def ratios_table(hard: Entry) -> Table | None:
    rows = [
        [
            number(one["ratio"], "g"),
            count(one["targets"]),
            count(one["nontargets"]),
            *(with_span(percent, eer, ends) for eer, *ends in zip(one["eer"], one["low"], one["high"], strict=True)),
        ]
        for one in hard["study"]["ratios"]
    ]
    headings, key = system_columns(hard["systems"])
    title = "Mean pooled EER % of random subsamples of all trials, by their non-targets per target"
    asides = "In brackets: the range of 95% of the subsamples."
    header = ["ratio", "targets", "non-targets", *headings]
    return Table("eer-ratio", title, header, rows, 1, key, asides) if rows else None


def _tally(one: Entry) -> list[Cell]:
    return [*(count(one[key]) for key in ("trials", "targets", "hard", "hard_targets")), expected(one["expected"])]


TALLY = ["trials", "targets", "hard", "hard targets", "expected"]
EXPECTED = "hard: on the hard list. expected: how many would be, at the rates of all targets and of all non-targets."


def suspects_tables(hard: Entry) -> list[Table]:
    return [_suspects_table(hard, what) for what in ("recordings", "models", "speakers") if hard["study"][what]]


def _suspects_table(hard: Entry, what: str) -> Table:
    rows = [
        [
            one["name"],
            *_tally(one),
            number(one["surprise"], ",.1f"),
            Cell(one["confused_with"] or "-", {"": one["confused_with"]}),
            count(one["confused"] or None),
        ]
        for one in hard["study"][what]
    ]
    header = [what.removesuffix("s"), *TALLY, "surprise", "confused with", "times"]
    notes = [
        EXPECTED,
        "surprise: a log-likelihood ratio of hard against expected.",
        "confused with: who is most often on the other side of its hard non-targets. times: how often.",
        f"All {what} that have a hard trial are in hard-{what}{suffix_of(hard['set'])}.tsv.",
    ]
    title = f"The {what} whose hard trials are most surprising"
    return Table(f"hard-{what}", title, header, rows, 1, notes)


def hard_conditions_table(hard: Entry) -> Table | None:
    rows = [
        [
            one["name"],
            *_tally(one),
            share(one["hard"], one["trials"]),
            number(one["hard"] / one["expected"] if one["expected"] else None, ".2f"),
        ]
        for one in hard["study"]["conditions"]
    ]
    header = ["condition", *TALLY, "hard %", "hard/expected"]
    return Table("hard-conditions", "The hard list by condition", header, rows, 1, [EXPECTED]) if rows else None
