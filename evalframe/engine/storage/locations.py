"""Where a store lies: in a folder, or under a prefix of an S3 bucket."""

import re
from dataclasses import dataclass
from pathlib import Path

from evalframe.engine.storage.folders import Folder, LocalFolder
from evalframe.errors import InputError
from evalframe.support.extras import import_extra

INDEX_FILE = "run.json"  # in a run's folder: it names the store, and the run's artifacts
ADDRESS = re.compile(r"([a-z][a-z0-9+.-]*://|s3:/)(.*)", re.IGNORECASE | re.DOTALL)  # Path makes s3:/ of s3://


@dataclass(frozen=True, order=True)
class S3Path:
    """As much of a Path as the engine uses. It holds neither an endpoint nor credentials."""

    bucket: str
    parts: tuple[str, ...]

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, (*self.parts, *name.split("/")))

    def __str__(self) -> str:
        return "/".join([f"s3://{self.bucket}", *self.parts])

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    def is_dir(self) -> bool:
        return any(folder_at(self).walk())


Location = Path | S3Path


def locate(where: str | Location, beside: Path | None = None) -> Location:
    """A store, or a folder in one. A relative path starts `beside` a run's folder, or else here."""
    if not (address := ADDRESS.fullmatch(text := str(where).removeprefix("file://"))):
        return (beside or Path()) / text
    # Neither message repeats the address, which may hold a password.
    if not address[1].lower().startswith("s3:"):
        raise InputError(f"A store is a folder that every worker sees, or s3://bucket/prefix, and not {address[1]}...")
    bucket, *parts = address[2].split("/")
    if not re.fullmatch(r"[\w.-]+", bucket) or {".", ".."} & {*parts} or re.search("[?@]", address[2]):
        raise InputError(
            "Write the store as s3://bucket/prefix. The endpoint and the credentials go in AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return S3Path(bucket, tuple(filter(None, parts)))


def as_noted(store: Location, run_folder: Path) -> str:
    """What `locate` finds again, even if a run's folder is moved with the store in it."""
    return str(store.relative_to(run_folder) if isinstance(store, Path) and store.is_relative_to(run_folder) else store)


def folder_at(location: Location) -> Folder:
    if isinstance(location, Path):
        return LocalFolder(location)
    import_extra("boto3", "s3", "A store on S3")
    from evalframe.engine.storage.s3 import S3Folder

    return S3Folder(location.bucket, "".join(f"{part}/" for part in location.parts))
