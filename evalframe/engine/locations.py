"""Where a store lies."""

from pathlib import Path

Location = Path


def locate(where: str | Path, beside: Path | None = None) -> Location:
    """A store, or a folder in one. A relative path starts `beside` a run's folder, or else here."""
    return (beside or Path()) / str(where).removeprefix("file://")


def as_noted(store: Location, run_folder: Path) -> str:
    """What `locate` finds again, even if a run's folder is moved with the store in it."""
    return str(store.relative_to(run_folder) if store.is_relative_to(run_folder) else store)
