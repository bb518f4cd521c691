"""How a list's figures are broken down: by columns, by named conditions, and into the partitions that a cost weighs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evalframe.errors import InputError, suggestion
from evalframe.formats.declarations import LABELS, TARGET
from evalframe.metrics.costs import Cost
from evalframe.metrics.curves import CURVE_RATES, QUARTILES
from evalframe.metrics.figures import Condition, Track, Wanted
from evalframe.metrics.views import View, equalizing_weights
from evalframe.plan.expressions import columns_in
from evalframe.plan.keys import Key, cell_name, flag_name

MAX_CONDITIONS = 10_000
SOURCE, VIDEO, SAME_PHONE = "data_source", "vast", "phone_num_match"


def _flags(count: int) -> dict[str, str]:
    return {f"cc{number}": f"upper(cc{number}) = 'Y'" for number in range(1, count + 1)}


_ENGLISH = "lower(mlang) = 'eng' and lower(tlang) = 'eng'"
_TELEPHONE = "mmic = 'phn' and tmic = 'phn'"
# NIST's own flags come first. A key that only describes its recordings gets conditions named after what they select.
PRESETS: dict[str, Sequence[Mapping[str, str]]] = {
    "sre06": [{"english": _ENGLISH, "same-language": "mlang = tlang", "cross-language": "mlang != tlang"}],
    "sre08": [
        _flags(8),
        {
            "interview-interview": "mtype = 'interview' and ttype = 'interview'",
            "interview-telephone": "mtype = 'interview' and tmic = 'phn'",
            "telephone-microphone": "mmic = 'phn' and ttype = 'phonecall' and tmic = 'mic'",
            "telephone-telephone": _TELEPHONE,
            "telephone-english": f"{_TELEPHONE} and {_ENGLISH}",
        },
    ],
    "sre10": [_flags(9)],
    "sre12": [_flags(5)],
}


def named_conditions(key: Key, given: Sequence[str | Mapping[str, str]]) -> dict[str, str]:
    """Each condition's expression, from presets and from tables of names and expressions."""
    conditions: dict[str, str] = {}
    for one in given:
        own = _preset(key, one.lower()) if isinstance(one, str) else one
        if twice := conditions.keys() & own.keys():
            raise InputError(f"The condition '{min(twice)}' is named twice.")
        conditions |= own
    return conditions


def _preset(key: Key, name: str) -> Mapping[str, str]:
    if name not in PRESETS:
        raise InputError(
            f"No preset of conditions is called '{name}'. {suggestion(name, PRESETS)} Or give NAME=EXPRESSION."
        )
    needs = [sorted({one for text in form.values() for one in columns_in(text)}) for form in PRESETS[name]]
    for form, columns in zip(PRESETS[name], needs, strict=True):
        if all(map(key.find, columns)):
            return form
    raise InputError(
        f"The conditions of {name} need the columns {'; or '.join(map(', '.join, needs))} in {key.file.path}."
    )


def equalized_columns(key: Key, cost: Cost) -> Sequence[str]:
    """None if the list has none of a preset's columns, as a plain Kaldi list has not. Only some of them is an error."""
    missing = [name for name in cost.equalize if not key.find(name)]
    if not missing:
        return cost.equalize
    if cost.equalizes_by_preset and len(missing) == len(cost.equalize):
        return ()
    raise InputError(
        f"The cost is equalized over {', '.join(cost.equalize)}, and {key.file.path} has no {', '.join(missing)}. "
        "Add them with --meta, name other columns with --equalize (cost.equalize), or give --equalize none."
    )


@dataclass(frozen=True)
class Breakdown:
    """`sides` are those whose ids get an EER each. With `has_video`, the cells tell SRE18's two sources apart."""

    cost: Cost
    equalized: Sequence[str]
    has_video: bool
    by: Sequence[Sequence[str]]  # the columns of each entry are crossed
    named: Sequence[str]
    wanted: Wanted
    sides: Sequence[str]

    @property
    def cell_columns(self) -> list[str]:
        return list(
            dict.fromkeys(
                [*(name for crossed in self.by for name in crossed), *self.equalized, *[SOURCE] * self.has_video]
            )
        )

    def conditions(self, cells: pl.DataFrame, counts: np.ndarray, plot_thresholds: np.ndarray) -> Iterator[Condition]:
        """The whole list, which is also plotted, and then every condition. `counts` is (class, cell)."""
        conditions = self._conditions(cells, counts, plot_thresholds)
        if not (whole := next(conditions)).tracks:
            raise InputError(
                "The cost cannot be taken: the trials of one data_source lack a class, or all non-targets are on the "
                "model's own phone. Select the others with --where, or give --equalize none."
            )
        yield whole
        yield from conditions

    def has_figures(self, cells: pl.DataFrame, counts: np.ndarray) -> bool:
        return bool(next(self._conditions(cells, counts, np.empty(0))).tracks)

    def _conditions(self, cells: pl.DataFrame, counts: np.ndarray, plot_thresholds: np.ndarray) -> Iterator[Condition]:
        is_video = np.zeros(len(cells), bool)
        if self.has_video:
            is_video = _folded(cells, SOURCE).eq_missing(VIDEO).to_numpy()
        partition = self._partition(cells, ~is_video)
        # With one partition for each class there is nothing to weigh.
        is_weighed = any(len(set(own[trials > 0])) > 1 for own, trials in zip(partition, counts, strict=True))
        columns = self.equalized if is_weighed else ()
        asked = np.array([*self.wanted.miss_at, *self.wanted.false_alarm_at])

        def condition(heading: Mapping[str, str | None], chosen: np.ndarray) -> Condition:
            rates, plotted = (asked, []) if heading else (np.r_[asked, CURVE_RATES, QUARTILES], plot_thresholds)
            video = is_video[chosen] & counts[:, chosen].any(axis=0)
            parts = [("cmn2" if self.has_video else None, self.cost.priors, chosen[~video], columns)]
            parts = [part for part in [*parts, (VIDEO, self.cost.video_priors, chosen[video], ())] if len(part[2])]
            tracks = []
            for name, priors, own, equalized in parts:
                thresholds = np.r_[[prior.bayes_threshold for prior in priors], plotted]
                weights = equalizing_weights(counts[:, own], partition[:, own]) if equalized else None
                view = View(own, weights, thresholds, rates)
                tracks.append(Track(name, priors, view, equalized, partition[:, own] if equalized else None))
            is_plain = len(tracks) == 1 and not tracks[0].equalized
            pooled = tracks[0].view if is_plain else View(chosen, None, np.array(plotted), rates)
            return Condition(heading, pooled, tracks if all(one.view.total(counts).all() for one in tracks) else [])

        yield condition({}, np.arange(len(cells)))
        yield from (condition(*one) for one in self._subsets(cells, counts))

    def _partition(self, cells: pl.DataFrame, weighed: np.ndarray) -> np.ndarray:
        partition = np.zeros((2, len(cells)), np.int64)
        if self.equalized:
            values = pl.DataFrame([_folded(cells, name) for name in self.equalized])
            for column in values:
                if column.filter(weighed).has_nulls():
                    raise InputError(f"The cost is equalized over '{column.name}', which some trials leave empty.")
            partition[:] = values.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy() - 1
            if SAME_PHONE in values:  # NIST leaves out the few non-targets on the model's own phone
                partition[0, [LABELS.get(word) == TARGET for word in values[SAME_PHONE]]] = -1
        return partition

    def _subsets(self, cells: pl.DataFrame, counts: np.ndarray) -> Iterator[tuple[dict[str, str | None], np.ndarray]]:
        cells = cells.with_row_index("cell").filter(pl.Series(counts.sum(axis=0) > 0))
        for crossed in self.by:
            keys, column = [cell_name(name) for name in crossed], ",".join(crossed)
            groups = cells.group_by(keys).agg("cell")
            if len(groups) > MAX_CONDITIONS:
                raise InputError(
                    f"'{column}' has {len(groups):,} values, and the limit is {MAX_CONDITIONS:,}. "
                    "For ranges of a number, name conditions."
                )
            order = [one for key in keys for one in (pl.col(key).cast(pl.Float64, strict=False), pl.col(key))]
            for *values, chosen in groups.sort(order, nulls_last=True).iter_rows():
                name = ", ".join(f"{one} = {value or '(none)'}" for one, value in zip(crossed, values, strict=True))
                value = ",".join(value or "" for value in values) or None
                yield {"name": name, "column": column, "value": value}, np.array(chosen)
        for name in self.named:
            chosen = cells.filter(pl.col(flag_name(name)) == "true")["cell"].to_numpy().astype(np.int64)
            yield {"name": name, "column": None, "value": None}, chosen


def _folded(cells: pl.DataFrame, column: str) -> pl.Series:
    return cells[cell_name(column)].str.to_lowercase().alias(column.lower())
