"""The files that come with the package."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """`protocols` or `cluster`, which lie in a wheel's package, and beside that of a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
