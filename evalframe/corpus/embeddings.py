"""From other tools' embeddings and a trial list to an experiment that compares them."""

import re
from collections.abc import Sequence
from pathlib import Path

from evalframe.api.arguments import named
from evalframe.corpus.drafts import Draft, as_seen_from, as_toml
from evalframe.formats.opening import open_trials

FURTHER = """
# To go beyond the plain cosine, add the training embeddings to each system's path, and list them in [protocol]:
#   background = "train/utt2spk"
#   cohort     = "cohort/utt2spk"
# A system can then have, for example:
#   transforms = ["center", "lda", "length"]
#   model      = "plda"
#   norm       = { kind = "as", top = 300, cohort_by = "speaker" }
"""


def from_embeddings(sources: Sequence[Path], key: Path, enroll: Path | None, out: Path) -> Draft:
    """A cosine system for each file, folder or glob."""
    open_trials(key, scores=False)

    def from_out(path: Path) -> str:
        return as_seen_from(out, path.parent.resolve() / path.name)

    systems = named(sources, globs=False)
    names = [re.sub(r"[^\w+-]+", "-", name)[-90:].strip("+-") for name in systems]
    if len({*names} - {""}) < len(names):
        names = [f"system{number}" for number in range(1, len(names) + 1)]
    tables: dict[str, dict] = {
        "protocol": {name: from_out(path) for name, path in {"trials": key, "enroll": enroll}.items() if path}
    }
    for name, path in zip(names, systems.values(), strict=True):
        heading = name if name.isascii() and "+" not in name else f'"{name}"'
        tables[f"systems.{heading}"] = {"vectors": {"kind": "file", "path": [from_out(path)]}, "model": "cosine"}
    return Draft({}, as_toml([], tables).lstrip() + FURTHER)
