"""The files that workers read."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from evalframe.plan.jobs import Plan
from evalframe.stage import FrontEnd

if TYPE_CHECKING:
    from evalframe.plan.sources import Source

SAMPLE = 128


def read_by_workers(plan: Plan) -> list[Path]:
    """Trial lists, score files and front ends' models, and a sample of each source's audio or archives."""
    files = [file.path for trial_set in plan.sets for file in trial_set.files]
    jobs = [job for group in plan.groups for job in group.jobs]
    for stage in (stage for job in jobs for stage in job.system.readers.values() if isinstance(stage, FrontEnd)):
        files += [value for name, value in stage if isinstance(value, Path) and name not in stage.list_settings]
    for source in dict.fromkeys(source for job in jobs for source in job.sources.values()):
        files += map(Path, sample(list(_paths(source))))
    return [path.absolute() for path in dict.fromkeys(files)]


def _paths(source: "Source") -> Iterator[str]:
    from evalframe.formats.audio import Piped  # score files need none of the audio libraries
    from evalframe.plan.sources import AudioSource, VectorSource

    if isinstance(source, VectorSource):
        yield from map(str, source.archives)
    elif isinstance(source, AudioSource):
        for recording, probe in source.found.values():
            if isinstance(recording, Piped):
                yield from (str(Path(recording.folder, word)) for word, *_ in probe.stamps)
            else:
                yield recording.path


def sample(paths: Collection[str]) -> list[str]:
    """Some from all over the list, and one from each of the top folders, where a missing mount would lie."""
    by_folder = {path.rpartition("/")[0]: path for path in paths}
    while len(by_folder) > SAMPLE and (depth := max(folder.count("/") for folder in by_folder)) > 1:
        by_folder = {"/".join(folder.split("/")[:depth]): path for folder, path in by_folder.items()}
    return [*_spread(paths), *_spread(by_folder.values())]


def _spread(paths: Collection[str]) -> Iterator[str]:
    return islice(paths, 0, None, len(paths) // SAMPLE + 1)
