"""A finished run: its figures, and the way to its stored vectors and scores."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalframe.engine.lists import views
from evalframe.engine.lists.matrix import Layout
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.locations import INDEX_FILE, Location, locate
from evalframe.errors import InputError, suggestion
from evalframe.metrics.costs import Prior
from evalframe.metrics.figures import unmeasured
from evalframe.metrics.languages import LANGUAGE_FIGURES, confusion_rows
from evalframe.sweep.points import leading

if TYPE_CHECKING:
    import xarray

    from evalframe.engine.figures.outcomes import SystemOutcome

RUN_FORMAT = 2
RESULTS_FILE = "results.json"
ENTRY_DEFAULTS = {"outside_key": 0, "trained_on_trials": 0, "ratios": False} | dict.fromkeys(
    ("learned", *LANGUAGE_FIGURES, "cavg_form", "cavg_forms", "confusion", "ci")
)
NOT_VECTORS = ("models", "scores", "per_model", "per_test")


@dataclass(frozen=True)
class Plot:
    """A notebook shows it."""

    png: bytes = field(repr=False)

    def _repr_png_(self) -> bytes:
        return self.png


@dataclass(frozen=True, repr=False)
class Run:
    """`index` names the artifacts of each set and system, and holds the `results`.

    A run that wrote no folder has its artifacts `held`: in memory, or in a temporary store that lasts as long as it.
    One that this process made has each set's `measured` systems, to draw them.
    """

    folder: Path
    index: dict[str, Any]
    held: Mapping[str, Artifact] = field(default_factory=dict)
    temporary_store: object = None
    measured: Mapping[str | None, Mapping[str, "SystemOutcome"]] = field(default_factory=dict, compare=False)

    @property
    def results(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.index["results"]

    @property
    def store(self) -> Location:
        return locate(self.index["store"], self.folder)

    def figures(self, system: str, set: str | None = None) -> dict[str, Any]:
        """One system's entry in `results`. A swept system's name stands for its chosen point, a label for any."""
        set = self.set_entry(set)["name"]
        entries = [row for row in self.results["systems"] if row["set"] == set]
        named = {row["name"]: row for row in leading(entries)} | {
            row["label"]: row for row in entries if "label" in row
        }
        return _choose("system", system, named)

    def to_xarray(self, system: str | None = None) -> "xarray.Dataset":
        """The figures over `system`, `set` and any swept settings. The list in [protocol] is the set "".

        Given a `system`, they are its own, over the settings that change it.
        """
        from evalframe.sweep.dataset import figures_dataset

        entries = self.results["systems"]
        if system is not None:
            _choose("system", system, dict.fromkeys(row["name"] for row in entries))
            entries = [row for row in entries if row["name"] == system]
        dataset = figures_dataset(entries, self.results["sweep"]["axes"] if self.results["sweep"] else ())
        dataset = dataset.assign_attrs(eer_definition=self.results["eer_definition"])
        return dataset if system is None else dataset.squeeze("system")

    def scores(self, system: str, set: str | None = None) -> "xarray.DataArray":
        """Scores in the trial list's order, indexed by `model` and `test`. `unstack()` makes the matrix."""
        with views.reading():
            return views.scores_array(*self.trial_artifacts(set), self.stored_scores(system, set))

    def per_model(self, system: str, set: str | None = None) -> "xarray.Dataset":
        """Each model's `trials`, `targets` and `eer`, which is NaN for one that lacks a class."""
        return self._per_id("model", system, set)

    def per_test(self, system: str, set: str | None = None) -> "xarray.Dataset":
        return self._per_id("test", system, set)

    def _per_id(self, side: str, system: str, set: str | None) -> "xarray.Dataset":
        import xarray

        if not (stored := self.artifacts(system, set).get(f"per_{side}")):
            raise InputError(f"The run has no figures per {side}. They need labels and ids, and a run of this version.")
        with views.reading():
            ids, *columns = views.per_id_table(self.trial_artifacts(set)[0], side, {"eer": stored})
        return xarray.Dataset({one.name: (side, one.to_numpy()) for one in columns}, {side: ids.to_list()})

    def hard_trials(self, set: str | None = None) -> "xarray.Dataset":
        """The hard list: each trial's `model`, `test`, `target`, and how many systems it is `hard_for`."""
        import xarray

        if not (entry := self.set_entry(set)).get("hard_list"):
            raise InputError("The run has no hard list. That needs labels, two systems, and a run of this version.")
        with views.reading():
            table = views.hard_table(
                self.trial_artifacts(set), entry["hard_table"] and self._artifact(entry["hard_table"])
            )
        return xarray.Dataset({one.name: ("trial", one.to_numpy()) for one in table}).set_coords(["model", "test"])

    def confusion(self, system: str, set: str | None = None) -> "xarray.DataArray":
        """Tests by their `language` and the one `chosen` for them. Those of no model's language are "(out of set)"."""
        import xarray

        if not (confusion := self.figures(system, set)["confusion"]):
            raise InputError('A confusion matrix needs labels, and task = "language".')
        rows = confusion_rows(confusion)
        coordinates = {"language": list(rows), "chosen": confusion["languages"]}
        return xarray.DataArray(list(rows.values()), coordinates, list(coordinates), name="tests")

    def vectors(self, system: str, role: str = "test", set: str | None = None) -> "xarray.DataArray":
        """The vectors that the model saw in a role: background, enroll, test, t_cohort or z_cohort.

        A split system has roles for each part, as in `test:f`.
        """
        roles = {
            name: one for name, one in self.artifacts(system, set).items() if name.split(":")[0] not in NOT_VECTORS
        }
        with views.reading():
            return views.vectors_array(_choose("role", role, roles))

    def plot(self, kind: str = "det", set: str | None = None) -> Plot:
        """A plot of the report, by its file's name: det, roc, scores, bayes-error, overlap, confusion and others."""
        from evalframe.runs.reporting import plot_png

        return Plot(plot_png(self, kind, self.set_entry(set)["name"]))

    def artifacts(self, system: str, set: str | None = None) -> dict[str, Artifact]:
        if error := self.figures(system, set).get("error"):
            raise InputError(f"The point {system} failed: {error}")
        entry = self.set_entry(set)
        stored = entry["systems"].get(system) or entry["points"][system]
        return {name: self._artifact(reference) for name, reference in stored.items()}

    def stored_scores(self, system: str, set: str | None = None) -> Artifact:
        if not (scores := self.artifacts(system, set).get("scores")):
            whose = f" of set {set}" if set else ""
            raise InputError(f'With trials = "all" the scores{whose} are not kept. Set keep_scores = true, and rerun.')
        return scores

    def trial_artifacts(self, set: str | None = None) -> views.Tables:
        entry = self.set_entry(set)
        return (self._artifact(entry["pairs"]), self._artifact(entry["labels"]), self._artifact(entry["listing"]))

    def _artifact(self, reference: Mapping[str, str]) -> Artifact:
        name = reference["name"]
        stored = self.held.get(name) or Artifact(str(self.store / name), reference["digest"])
        return Layout(stored).table(reference["table"]) if "table" in reference else stored

    def set_entry(self, name: str | None) -> dict[str, Any]:
        sets = {entry["name"] or "": entry for entry in self.index["sets"]}
        if not name and "" not in sets:
            if len(sets) > 1:
                raise InputError(f"The run has several sets. Name one of: {', '.join(sets)}.")
            return next(iter(sets.values()))
        return _choose("set", name or "", sets)

    def __repr__(self) -> str:
        from evalframe.report.tables import results_text

        return results_text(self.results)

    def _repr_html_(self) -> str:
        from evalframe.report.tables import results_html

        return results_html(self.results)


def _choose(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise InputError(f"The run has no {what} '{name}'. {suggestion(name, filter(None, known))}")
    return known[name]


def open_run(folder: str | Path) -> Run:
    """The run that wrote to this folder."""
    path = Path(folder).expanduser().resolve() / INDEX_FILE
    try:
        index = json.loads(path.read_text(encoding="utf-8"))
        if (found := index["format"]) not in (1, RUN_FORMAT):
            raise InputError(f"{path} has format {found}, and this evalframe reads {RUN_FORMAT}. Upgrade it.")
        for entry in index["results"]["systems"]:
            entry.update(ENTRY_DEFAULTS | entry)
        index["results"].setdefault("sweep", None)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no finished run: {INDEX_FILE} is missing or damaged.") from error
    return Run(path.parent, _from_format_1(index) if found == 1 else index)


def _from_format_1(index: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one prior and no conditions. `views.listed_places` reads its listings."""
    index["results"]["comparisons"] = []
    for entry in index["results"]["systems"]:
        entry.update(unmeasured(entry["trials"]) | entry | {"eer_pooled": entry["eer"]})
        cost = entry["costs"][0]
        cost.update(track=None, equalized=[], eer=entry["eer"])
        for stored in index["sets"]:
            if stored["name"] == entry["set"]:
                stored.update(
                    list="", bayes_threshold=Prior(cost["p_target"], cost["c_miss"], cost["c_fa"]).bayes_threshold
                )
    return index
