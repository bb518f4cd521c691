"""An experiment's tables, from a file, a dictionary or a study that comes with the package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalframe.errors import InputError, suggestion
from evalframe.formats.files import read_toml
from evalframe.shipped import shipped

ExperimentSource = str | Path | Mapping[str, Any]

CORPORA = "corpora"
EXPERIMENT_FILE = "experiment.toml"
PATH_KEYS = ("audio", "enroll", "trials", "tests", "background", "cohort", "t_cohort", "z_cohort", "meta")
# What a whole experiment keeps of its own [protocol] on another one: the keys that say nothing about its corpus.
PORTABLE_KEYS = ("task", "hard", "eer", "ci", "draws", "miss_at", "false_alarm_at", "cllr", "keep_scores")


def shipped_protocols() -> dict[str, Path]:
    return {path.stem: path for path in sorted((shipped("protocols") / CORPORA).glob("*.toml"))}


def shipped_studies() -> dict[str, Path]:
    folder = shipped("protocols")
    paths = (path for path in folder.rglob("*.toml") if path.parent.name != CORPORA)
    return dict(sorted((path.relative_to(folder).with_suffix("").as_posix(), path) for path in paths))


def read_tables(source: ExperimentSource, protocol: str | Path | None) -> tuple[dict[str, Any], Path | None]:
    """Also the file that their paths are relative to. For a shipped study, that is the protocol's."""
    corpus = _protocol_file(protocol) if protocol else None
    if isinstance(source, Mapping):
        tables, path = dict(source), None
    elif study := _shipped_study(source):
        if not corpus:
            raise InputError(
                f"The study {source} needs --protocol, an experiment file such as `evalframe init` writes."
            )
        tables, path = read_toml(study), corpus
    else:
        tables = read_toml(path := _experiment_file(source))
    return _on_protocol(tables, corpus) if corpus else tables, path


def name_of(source: ExperimentSource, protocol: str | Path | None) -> str:
    """The default title, and the default folder under `runs`."""
    if isinstance(source, Mapping):
        name = "experiment"
    elif _shipped_study(source):
        name = Path(source).as_posix().replace("/", "-")
    else:
        path = Path(source).expanduser()
        # `init` gives every project's file this name, and their runs must not replace one another.
        path = path.parent if path.name == EXPERIMENT_FILE and path.resolve().parent != Path.cwd() else path
        name = path.resolve().name if path.is_dir() else path.stem
    if not protocol:
        return name
    corpus = _protocol_file(protocol).resolve()
    return f"{corpus.parent.name if corpus.stem == 'experiment' else corpus.stem}-{name}"


def _shipped_study(source: str | Path) -> Path | None:
    """None if the source is a file, looks like one, or is a folder that holds one."""
    if (path := Path(source).expanduser()).suffix or (path.exists() and not path.is_dir()):
        return None
    if (name := path.as_posix()) in (known := shipped_studies()):
        return known[name]
    if (path / EXPERIMENT_FILE).exists():
        return None
    if name in shipped_protocols():
        raise InputError(
            f"{name} is a protocol. Write its lists first: evalframe init CORPUS --protocol {name} --out DIR"
        )
    if path.is_dir():
        raise InputError(f"{source} has no {EXPERIMENT_FILE}. For recordings, first: evalframe init {source} --out DIR")
    raise InputError(f"'{source}' is neither a file nor a study's name. {suggestion(name, known)}")


def _experiment_file(source: str | Path) -> Path:
    return path / EXPERIMENT_FILE if (path := Path(source).expanduser()).is_dir() else path


def _protocol_file(protocol: str | Path) -> Path:
    if not Path(protocol).exists() and str(protocol) in shipped_protocols():
        raise InputError(
            f"--protocol takes the file that `evalframe init CORPUS --protocol {protocol} --out DIR` writes."
        )
    return _experiment_file(protocol)


def _on_protocol(study: dict[str, Any], path: Path) -> dict[str, Any]:
    corpus = read_toml(path)
    if "parts" in corpus or not {"protocol", "sets"} & corpus.keys():
        raise InputError(
            f"{path} names no lists. --protocol takes an experiment file, such as `evalframe init` writes."
        )
    (settings, sets), (own, own_sets) = _protocol_and_sets(corpus, path), _protocol_and_sets(study, "The study")
    if any("trials" in one for one in (own, *own_sets.values())):
        own = {key: value for key, value in own.items() if key in PORTABLE_KEYS}
        own_sets = {name: one for name, one in own_sets.items() if one.keys() <= {*PORTABLE_KEYS, "folds"}}
    if "task" in own and settings.get("task", own["task"]) != own["task"]:
        raise InputError(f"The study's task is {own['task']}, and that of {path} is {settings['task']}.")
    folder = path.absolute().parent
    sets = {name: _anchored(one, folder) for name, one in sets.items()}
    sets |= {name: one for name, one in own_sets.items() if name not in sets}
    dropping = {key: corpus[key] for key in ["drop_unusable"] if key in corpus}
    return dropping | study | {"protocol": _anchored(settings, folder) | own, "sets": sets}


def _protocol_and_sets(tables: Mapping[str, Any], name: object) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    settings, sets = tables.get("protocol", {}), tables.get("sets", {})
    if not (isinstance(sets, Mapping) and all(isinstance(one, Mapping) for one in (settings, *sets.values()))):
        raise InputError(f"{name}: [protocol] and each of [sets] must be a table.")
    return dict(settings), dict(sets)


def _anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """With absolute paths, since the study's own start elsewhere."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(anchored, value))
        return str(folder / Path(value).expanduser()) if isinstance(value, str) and value != "all" else value

    return {key: anchored(value) if key in PATH_KEYS else value for key, value in settings.items()}
