"""`store`: what a store holds, and removing what no run refers to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalframe.engine.storage import cleaning
from evalframe.engine.storage.cleaning import FORGETTABLE, Needs
from evalframe.engine.storage.inventory import KEPT_DAYS, Item, items_in
from evalframe.engine.storage.locations import INDEX_FILE, Location, locate
from evalframe.engine.storage.store import open_store
from evalframe.engine.storage.usage import in_use, uses_store
from evalframe.errors import InputError, counted, suggestion
from evalframe.report.cells import Cell, Table, count, number
from evalframe.report.rendering import as_text
from evalframe.runs.results import open_run

Folders = str | Path | Sequence[str | Path]

ADVICE = {
    "older": "older: written by evalframe 0.5.0 or earlier, whose runs are not noted here. To remove these, name each "
    "such run that matters with --keep RUN_DIR, and add --forget older.",
    "foreign": "foreign: not evalframe's, and never removed.",
    "missing": "missing: moved, deleted, or not to be seen from here. Its artifacts stay until --forget names its "
    "folder.",
    "stopped": f"stopped: killed or failed. Its artifacts stay {KEPT_DAYS} days, or until --forget stopped.",
    "unsaved": f"unsaved: it wrote no folder. Its artifacts stay {KEPT_DAYS} days, or until --forget unsaved.",
    "damaged": "damaged: nothing is removed until --forget damaged. Name the runs that matter with --keep.",
}


@dataclass(frozen=True, repr=False)
class StoreContents:
    """`results` is what `--json` prints."""

    results: dict[str, Any]

    def __repr__(self) -> str:
        results = self.results
        kinds = [
            [one["kind"], one["status"], *_counts(one, "count", "files", "bytes"), number(one["cpu_seconds"], ".1f")]
            for one in results["kinds"]
        ]
        runs = [
            [
                one["folder"] or "",
                one["state"] + ", let go" * (not one["kept"]),
                one["host"] or "",
                *_counts(one, "artifacts", "bytes"),
            ]
            for one in results["runs"]
        ]
        seen = {one["status"] for one in results["kinds"]} | {one["state"] for one in results["runs"] if one["kept"]}
        lines = [text for word, text in ADVICE.items() if word in seen]
        if results["removed"]:
            lines.append(f"Removed {_amount(results['removed'])}.")
        else:
            lines.append(f"--clean would remove {_amount(results['removable'])}.")
        tables = [
            Table("", results["store"], ["kind", "status", "count", "files", "bytes", "CPU s"], kinds, labels=2),
            Table("", "", ["run", "state", "host", "artifacts", "bytes"], runs, labels=3),
        ]
        return "\n\n".join([*map(as_text, tables), "\n".join(lines)])


def _counts(row: dict[str, Any], *names: str) -> list[Cell]:
    return [count(row[name]) for name in names]


def _amount(size: dict[str, int]) -> str:
    return f"{counted(size['files'], 'file')}, {counted(size['bytes'], 'byte')}"


def store(where: str | Path, *, clean: bool = False, keep: Folders = (), forget: Folders = ()) -> StoreContents:
    """List a store, or the store of a run's folder; with `clean`, first remove what no run or job refers to.

    `keep` notes runs that the store does not know. `forget` lets go of missing runs by their folders, or of all that
    are "missing", "stopped", "unsaved", "damaged" or "older". Without `clean` it only shows what that would do.
    """
    root, run_folders = _opened(where)
    try:
        for folder in map(_resolved, _listed(keep)):
            if not uses_store(open_run(folder).folder, root):
                raise InputError(f"The run in {folder} does not use the store {root}.")
            with in_use(root) as usage:
                usage.build_on(folder)
                usage.keep_for(folder)
        forgotten = [one if one in FORGETTABLE else _resolved(one) for one in _listed(forget)]
        items, needs, removed = items_in(root), Needs.of(root, run_folders, forgotten), None
        _require_missing([one for one in forgotten if isinstance(one, Path)], needs)
        if clean:
            removed = vars(cleaning.clean(root, items, run_folders, forgotten))
            items, needs = items_in(root), Needs.of(root, run_folders, ())
    except PermissionError as error:
        raise InputError(str(error)) from error
    return StoreContents({"store": str(root), **_summary(items, needs), "removed": removed})


def _listed(folders: Folders) -> Sequence[str | Path]:
    return [folders] if isinstance(folders, str | Path) else folders


def _resolved(folder: str | Path) -> Path:
    return Path(folder).expanduser().resolve()


def _opened(where: str | Path) -> tuple[Location, list[Path]]:
    """The store, and the folders that may hold a run of it: the one given, and those that it lies in."""
    location, folders = locate(where), []
    if isinstance(location, Path) and ((folder := _resolved(location)) / INDEX_FILE).exists():
        location, folders = open_run(folder).store, [folder]
    root = open_store(location, to_write=False)
    return root, [*folders, root, *root.parents] if isinstance(root, Path) else folders


def _require_missing(folders: Sequence[Path], needs: Needs) -> None:
    missing = [str(one.folder) for one in needs.holders if one.state == "missing"]
    for folder in (one for one in folders if str(one) not in missing):
        if any(one.folder == folder for one in needs.holders):
            raise InputError(f"{folder} still holds a run, which --forget would break. Delete the folder first.")
        raise InputError(f"No run is missing from {folder}. {suggestion(folder.name, [*FORGETTABLE, *missing])}")


def _summary(items: Sequence[Item], needs: Needs) -> dict[str, Any]:
    sizes = {item.name: item.size.bytes for item in items}
    holders = sorted(needs.holders, key=lambda one: (one.state, str(one.folder), one.note or ""))
    runs, referrers = [], defaultdict(list)
    for at, holder in enumerate(holders):
        present = holder.artifacts & sizes.keys()
        for name in present:
            referrers[name].append(at)
        runs.append(
            {"folder": holder.folder and str(holder.folder), "state": holder.state, "host": holder.host}
            | {"kept": needs.counts(holder), "artifacts": len(present), "bytes": sum(sizes[name] for name in present)}
        )
    listed, kinds = [], defaultdict[tuple[str, str], Counter](Counter)
    for item in items:
        kind = item.name.rpartition("-")[0] if item.is_artifact else "scratch" if item.is_scratch else ""
        status = needs.status(item)
        amounts: dict[str, Any] = vars(item.size) | {"cpu_seconds": item.cpu_seconds}
        listed.append({"name": item.name, "kind": kind, "status": status, **amounts, "runs": referrers[item.name]})
        kinds[kind, status].update(count=1, **amounts)
    waste = [size for item in items for size in needs.waste(item).values()]
    return {
        "kinds": [{"kind": kind, "status": status, **sums} for (kind, status), sums in sorted(kinds.items())],
        "items": listed,
        "runs": runs,
        "removable": {"files": sum(one.files for one in waste), "bytes": sum(one.bytes for one in waste)},
    }
