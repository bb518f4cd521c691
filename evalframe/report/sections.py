"""What the page says about a set: its sections, each with a guide for a newcomer, its tables and its plots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evalframe.report import figure_tables, hard_tables, sweep_tables
from evalframe.report.cells import Entry, Table, are_numbered
from evalframe.report.figure_tables import is_weighted, with_definitions


@dataclass(frozen=True)
class Picture:
    png: bytes
    title: str
    caption: str


@dataclass(frozen=True)
class Section:
    """Of its `parts`, a string is a paragraph, and a list is of pictures that stand side by side."""

    title: str
    guide: str
    parts: Sequence[Table | list[Picture] | str | None]


@dataclass(frozen=True)
class Chapter:
    """The sections of one set, or of the whole run. `suffix` ends the names of its files."""

    title: str
    suffix: str
    sections: Sequence[Section]

    @property
    def tables(self) -> list[Table]:
        return [part for section in self.sections for part in section.parts if isinstance(part, Table)]

    def file(self, table: Table, ending: str = "csv") -> str:
        return f"tables/{table.name}{self.suffix}.{ending}"


CAPTIONS = {
    "det": (
        "DET curves",
        "The EER lies on the diagonal. A hollow mark is at the lowest cost, and a filled one at the actual cost.",
    ),
    "roc": ("ROC curves", "The share of targets accepted, against that of non-targets. Higher is better."),
    "bayes-error": (
        "Normalized Bayes error",
        "The gap between a solid line and its dashed one is lost to calibration. Above 1, the prior alone does better.",
    ),
    "scores": ("Score distributions", "Each class has an area of 1, however many trials it has."),
    "confusion": ("Confusion matrices", "Each row is one spoken language. The diagonal is correct."),
    "overlap": ("The overlap of all pairs", "Darker pairs share more of their hard trials."),
    "hard-counts": ("Trials that are hard for exactly k systems", "The scale is logarithmic."),
    "eer-ratio": ("EER on subsamples of all trials", "A band holds 95% of a system's subsamples."),
}
NO_INTERVALS = (
    "This run has no confidence intervals. To get them, add --ci, or ci = true in the experiment's [protocol]."
)
NO_STUDY = (
    "For the figures on these trials, and the recordings and speakers behind them, use evalframe hard, "
    'or hard = "threshold" in the experiment\'s [protocol].'
)
POOLED_THRESHOLD = (
    "The EER threshold is that of the pooled trials. Where the figures are equalized, so are the distributions, and "
    "their two error rates need not be equal at that line."
)
POOLED_COUNTS = "Here every trial counts once, and the EER threshold is the pooled one. The results above weigh trials."
Pngs = Mapping[str, bytes]


def _pictures(pngs: Pngs, *kinds: str) -> list[Picture]:
    return [Picture(pngs[kind], *CAPTIONS[kind]) for kind in kinds if kind in pngs]


def sweep_section(choice: Entry, points: Sequence[Entry], definition: str, pngs: Pngs) -> Section:
    """`pngs` are by the keys that they show."""
    caption = "Lines hold the other settings fixed. Any bars are 95% intervals."
    return Section(
        f"Sweep of {choice['name']}",
        f"A point is one combination of the swept settings. In the other sections, {choice['name']} is the chosen one.",
        [
            [Picture(png, f"Against {keys}", caption) for keys, png in pngs.items()],
            sweep_tables.points_table(choice, points, definition),
            sweep_tables.folds_table(choice, points[0]["set"]),
        ],
    )


def figure_sections(
    systems: Sequence[Entry], comparisons: Sequence[Entry], definition: str, models: Sequence[Table], pngs: Pngs
) -> Iterator[Section]:
    if systems[0]["targets"] is None:
        yield Section(
            "Results", "A list without labels is scored, but has no figures.", [figure_tables.size_text(systems)]
        )
        return
    differences = figure_tables.differences_table(comparisons)
    yield Section(
        "Results",
        "A target trial is one that should be accepted. The equal error rate (EER) is where misses and false alarms "
        "are equally likely. The detection cost (DCF) weighs the two errors: minDCF at the best threshold, and actDCF "
        "at the one that calibrated scores call for. For errors and costs, lower is better.",
        [
            figure_tables.results_table(systems, definition),
            None if systems[0]["ci"] else NO_INTERVALS,
            figure_tables.priors_table(systems),
            differences
            and "A negative difference favours the first system. If its interval holds 0, it may be chance.",
            differences,
        ],
    )
    if systems[0]["confusion"]:
        yield Section(
            "Languages",
            "Cavg gives each language, and each pair of them, the same weight. The confusion matrix shows which "
            "languages are taken for which.",
            [figure_tables.cavg_table(systems), _pictures(pngs, "confusion"), figure_tables.confusion_table(systems)],
        )
    yield Section(
        "Error curves",
        "A threshold trades misses against false alarms, and a curve shows every such trade. On the DET plot, the "
        "better system lies nearer to the lower left corner.",
        [_pictures(pngs, "det", "roc")],
    )
    yield Section(
        "Scores",
        "The less the two classes overlap, the better. Targets to the left of a threshold are missed, and non-targets "
        "to its right are false alarms. The Bayes error shows how well the scores serve as likelihood ratios.",
        [POOLED_THRESHOLD if is_weighted(systems[0]) else None, _pictures(pngs, "scores", "bayes-error")],
    )
    if conditions := figure_tables.conditions_table(systems):
        yield Section(
            "Conditions",
            "The same figures on parts of the list, each with thresholds of its own. Those of a condition with few "
            "targets are rough, and a dash means that it lacks targets or non-targets. Darker cells are worse.",
            [figure_tables.condition_eers_table(systems), with_definitions(conditions, systems[0], definition)],
        )
    if models:
        yield Section(
            "Models",
            "A model is the enrolled side of a trial: a speaker, a recording or a language. Its EER on its own trials "
            "shows whether the errors come from a few models. With few trials it is coarse. Darker cells are higher.",
            models,
        )


def hard_sections(hard: Entry, systems: Sequence[Entry], definition: str, pngs: Pngs) -> Iterator[Section]:
    yield Section(
        "Hard trials",
        f"A trial is hard for a system if its score lies on the wrong side of the {hard_tables.threshold_name(hard)}. "
        "The overlap of two systems is the hard trials that they share, over the sum of each one's. Where it is far "
        "above the expected value, they fail on the same trials.",
        [
            POOLED_COUNTS if is_weighted(systems[0]) else None,
            hard_tables.thresholds_table(hard),
            _pictures(pngs, "overlap") if are_numbered(hard["systems"]) else None,  # the table must then be scrolled
            hard_tables.overlap_table(hard),
            hard_tables.counts_table(hard),
            _pictures(pngs, "hard-counts"),
            hard_tables.svm_table(hard),
        ],
    )
    yield Section(
        "The hard list",
        "Start with the trials that the systems get most clearly wrong. An id that keeps coming up deserves a listen.",
        [hard_tables.list_text(hard), hard_tables.hardest_table(hard), None if hard["study"] else NO_STUDY],
    )
    if not hard["study"]:
        return
    yield Section(
        "Effect of the list",
        "How the systems fare on the hard list alone, and on all other trials. These same scores chose the list, "
        "so neither is an estimate for new data.",
        [
            with_definitions(hard_tables.on_list_table(hard), systems[0], definition),
            with_definitions(hard_tables.without_list_table(hard), systems[0], definition),
        ],
    )
    if any(sources := [*hard_tables.suspects_tables(hard), hard_tables.hard_conditions_table(hard)]):
        yield Section(
            "Sources of the list",
            "Compare each row's hard trials with the expected number. A recording whose targets are all hard, and "
            "that is confused with one speaker, is likely to be mislabelled.",
            sources,
        )
    if ratios := hard_tables.ratios_table(hard):
        yield Section(
            "Ratio of classes",
            "Trials of one class are dropped at random until the ratio is reached. The EER should stay level, and only "
            "grow less certain as that class shrinks.",
            [_pictures(pngs, "eer-ratio"), ratios],
        )
