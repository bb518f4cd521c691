"""What a run leaves for people to read: plots, tables, and a page that holds them all."""

import logging
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.errors import InputError, counted, some, suggestion
from evalframe.formats.files import suffix_of
from evalframe.metrics.costs import Prior
from evalframe.report import plots, setting_tables, sweep_tables
from evalframe.report.cells import Entry, Table
from evalframe.report.figure_tables import lists_table
from evalframe.report.model_tables import model_tables
from evalframe.report.page import page_html
from evalframe.report.rendering import as_latex, as_markdown, write_csv
from evalframe.report.sections import Chapter, Section, figure_sections, hard_sections, sweep_section
from evalframe.report.sweep_plots import curves_of
from evalframe.runs.results import Run
from evalframe.sweep.points import leading

REPORT_FILE = "report.html"


def write_report(
    folder: Path, results: Entry, outcomes: Sequence[SetOutcome], title: str, formats: Sequence[str]
) -> Iterator[str]:
    """Writes into a new folder, and yields each file's path within it. `formats` are the plots'."""
    whole, results = results, {**results, "systems": leading(results["systems"])}
    # A study of a finished run has no outcome for a set without labels.
    by_name = {outcome.trial_set.name: outcome for outcome in outcomes}
    protocols = {name: outcome.trial_set.protocol.model_dump(mode="json") for name, outcome in by_name.items()}
    settings = [protocols, *(one["settings"] for one in whole["systems"])]
    names, chapters = list(dict.fromkeys(one["set"] for one in results["systems"])), []
    if by_list := lists_table(results["systems"], results["eer_definition"]):
        guide = "Each system's equal error rate and minimum detection cost on each list. Lower is better."
        chapters.append(Chapter("", "", [Section("Overview", guide, [by_list])]))
    for name in names:
        systems, comparisons, found = (_of_set(results[key], name) for key in ("systems", "comparisons", "hard"))
        hard, models, pngs = next(iter(found), None), [], {}
        if systems[0]["targets"] is not None:
            pngs = yield from _write_plots(folder, by_name[name], hard, title, formats)
            models = _models(by_name[name])
        protocol = setting_tables.protocol_table(protocols[name]) if name in protocols else None
        guide = "What these results were computed with, defaults included. Files are shown without their folders."
        sweeps = yield from _write_sweeps(folder, whole, name, title, formats)
        sections = [
            *sweeps,
            *figure_sections(systems, comparisons, results["eer_definition"], models, pngs),
            *(hard_sections(hard, systems, results["eer_definition"], pngs) if hard else ()),
            Section("Settings", guide, [protocol, setting_tables.systems_table(systems)]),
        ]
        chapters.append(
            Chapter(f"Set {name}" if name else "The trial list" * (len(names) > 1), suffix_of(name), sections)
        )
    chapters.append(Chapter("All sets" * (len(names) > 1), "", list(_closing_sections(results, settings))))

    shown = dict.fromkeys([title, *filter(None, names), *(one["name"] for one in results["systems"])])
    if boxed := [text for text in shown if not text.isascii() and plots.lacks_letters(text)]:
        logging.getLogger("evalframe").warning("The plots' font lacks letters of: %s. Use other names.", some(boxed))
    for chapter in chapters:
        yield from _write_tables(folder, chapter)
    warnings = setting_tables.without_folders(results["warnings"], settings)
    yield _write(folder, REPORT_FILE, page_html(title or "Evaluation report", _summary(results), warnings, chapters))


def plot_png(run: Run, kind: str, name: str | None) -> bytes:
    """A plot of the set `name`. It is drawn anew if it can be, since a later run may have replaced the folder's."""
    hard = next(iter(_of_set(run.results["hard"], name)), None)
    drawn = _to_draw(run.measured[name], hard) if name in run.measured else {}
    if kind in drawn:
        with tempfile.TemporaryDirectory(prefix="evalframe-") as folder:
            plots.save_plot(kind, drawn[kind], name or "", [path := Path(folder, "plot.png")])
            return path.read_bytes()
    ending = f"{suffix_of(name)}.png"
    files = (run.folder / one for one in run.index["files"] if one.endswith(ending))
    written = {file.name.removesuffix(ending): file for file in files if file.exists()}
    if kind in written:
        return written[kind].read_bytes()
    if not (drawn or written):
        raise InputError("The run has no plots. They need labels, and once it is reopened, its report's PNG files.")
    raise InputError(f"The run has no plot '{kind}'. {suggestion(kind, [*drawn, *written])}")


def _of_set(entries: Sequence[Entry], name: str | None) -> list[Entry]:
    return [one for one in entries if one["set"] == name]


def _summary(results: Entry) -> str:
    systems, sets = ({one[key] for one in results["systems"]} for key in ("name", "set"))
    tested = counted(len(sets), "set") if len(sets) > 1 else counted(results["systems"][0]["trials"], "trial")
    return f"{counted(len(systems), 'system')} on {tested}, evaluated with evalframe {results['version']}."


def _closing_sections(results: Entry, settings: Any) -> Iterator[Section]:
    if unusable := setting_tables.unusable_table(results["unusable"], settings):
        yield Section("Left out", "No system was trained or tested on these utterances.", [unusable])
    guide = "Quote these with the results, so that others can repeat them."
    yield Section("Versions", guide, [setting_tables.versions_table(results["version"])])


def _models(outcome: SetOutcome) -> list[Table]:
    """From the stored arrays, since a table with every id would have to be sorted."""
    trial_set = outcome.trial_set
    if "model" not in trial_set.breakdown.sides:
        return []
    stored = {name: system.artifacts["per_model"] for name, system in outcome.systems.items()}
    counts, eers = next(iter(stored.values())).read("counts"), {name: one.read("eer") for name, one in stored.items()}
    return model_tables(outcome.trials.models, counts, eers, f"per-model{trial_set.suffix}.tsv")


def _write(folder: Path, name: str, text: str) -> str:
    (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return name


def _write_tables(folder: Path, chapter: Chapter) -> Iterator[str]:
    for table in chapter.tables:
        (path := folder / chapter.file(table)).parent.mkdir(exist_ok=True)
        write_csv(table, path)
        yield chapter.file(table)
        yield _write(folder, chapter.file(table, "md"), as_markdown(table))
        yield _write(folder, chapter.file(table, "tex"), as_latex(table))


def _write_plots(
    folder: Path, outcome: SetOutcome, hard: Entry | None, title: str, formats: Sequence[str]
) -> Generator[str, None, dict[str, bytes]]:
    trial_set = outcome.trial_set
    pngs: dict[str, bytes] = {}
    for kind, drawn in _to_draw(outcome.systems, hard).items():
        stem = folder / f"{kind}{trial_set.suffix}"
        pngs[kind] = yield from _write_plot(stem, kind, drawn, [title, trial_set.name], formats)
    return pngs


def _write_plot(
    stem: Path, kind: str, drawn: Entry, titles: Sequence[str | None], formats: Sequence[str]
) -> Generator[str, None, bytes]:
    """Returns the PNG for the page. Unlike SVG, it cannot grow with the curves, and holds no ids or markup."""
    paths = {ending: stem.with_name(f"{stem.name}.{ending}") for ending in ("png", *formats)}
    plots.save_plot(kind, drawn, ", ".join(filter(None, titles)), list(paths.values()))
    yield from (paths[ending].name for ending in formats)
    return paths["png"].read_bytes()


def _write_sweeps(
    folder: Path, results: Entry, name: str | None, title: str, formats: Sequence[str]
) -> Generator[str, None, list[Section]]:
    sections = []
    for choice, points in sweep_tables.swept(results, name):
        curves, pngs = curves_of(choice, points, results["sweep"]["axes"]) if points[0]["targets"] else {}, {}
        for number, (keys, drawn) in enumerate(curves.items(), 1):
            stem = folder / f"sweep-{choice['name']}.{number}{suffix_of(name)}"
            pngs[keys] = yield from _write_plot(stem, "sweep", drawn, [title, choice["name"], name], formats)
        sections.append(sweep_section(choice, points, results["eer_definition"], pngs))
    return sections


def _to_draw(systems: Mapping[str, SystemOutcome], hard: Entry | None) -> dict[str, Entry]:
    thresholds = dict(zip(hard["systems"], hard["thresholds"], strict=True)) if hard and hard["at"] != "eer" else {}
    curves = {name: _curves(system, thresholds.get(name)) for name, system in systems.items()}
    drawn: dict[str, Entry] = dict.fromkeys(plots.PLOTS, curves)
    if all((confusions := {name: one.entry.get("confusion") for name, one in systems.items()}).values()):
        drawn["confusion"] = confusions
    if hard:
        study = hard["study"]
        wanted = {"overlap": True, "hard-counts": study, "eer-ratio": study and study["ratios"]}
        drawn |= {kind: hard for kind, is_wanted in wanted.items() if is_wanted}
    return drawn


def _curves(system: SystemOutcome, hard_threshold: float | None) -> plots.Curves:
    points, entry = [], system.entry
    # The points of two tracks lie on curves of their own, and not on the pooled one.
    for cost in entry["costs"] if len({cost["track"] for cost in entry["costs"]}) == 1 else ():
        log_odds = -Prior(cost["p_target"], cost["c_miss"], cost["c_fa"]).bayes_threshold
        points += [
            plots.OperatingPoint(kind, cost["p_target"], log_odds, **rates)
            for kind, rates in cost["points"].items()
            if rates
        ]
    arrays = {name.removeprefix("curve_"): one for name, one in system.measured.items() if name.startswith("curve_")}
    return plots.Curves(entry["eer"], entry["threshold"], points=points, hard_threshold=hard_threshold, **arrays)
