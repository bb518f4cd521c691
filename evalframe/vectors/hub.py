"""ONNX files from the Hugging Face Hub, through its client and that client's cache."""

from contextlib import suppress
from pathlib import Path
from types import ModuleType

from evalframe.errors import InputError, some
from evalframe.support.extras import import_extra


def fetch_onnx(name: str, file: str | None, revision: str | None) -> Path:
    """The local copy of a repository's `file`, or else of its only ONNX file."""
    hub = import_extra("huggingface_hub", "onnx", "A model's name")
    try:
        return Path(hub.hf_hub_download(name, file or _only_onnx(hub, name, revision), revision=revision))
    except InputError:
        raise
    except Exception as error:  # the client passes on those of its HTTP library, which differs between versions
        raise InputError(
            f"Cannot get {name} from the Hugging Face Hub or its local cache: {' '.join(str(error).split())} "
            "Check the name and the connection, or download the model elsewhere and give its path."
        ) from error


def _only_onnx(hub: ModuleType, name: str, revision: str | None) -> str:
    try:
        files = hub.list_repo_files(name, revision=revision)
    except Exception:
        if not (files := _cached_files(hub, name, revision)):
            raise
    models = sorted(file for file in files if file.endswith(".onnx"))
    if not models:
        raise InputError(f"{name} has no .onnx file. Its files: {some(sorted(files))}.")
    if len(models) > 1:
        raise InputError(f"{name} has several ONNX files. Set file to one of: {some(models)}.")
    return models[0]


def _cached_files(hub: ModuleType, name: str, revision: str | None) -> list[str]:
    with suppress(OSError):
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns="*.onnx", local_files_only=True))
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*.onnx")]
    return []
