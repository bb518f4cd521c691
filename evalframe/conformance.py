"""What every system must do, built in or not, checked on a small simulated corpus."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import soundfile

from evalframe.api.running import run
from evalframe.api.simulation import RATE, simulate_corpus
from evalframe.errors import InputError
from evalframe.experiment.loading import load_experiment
from evalframe.formats.lists import read_folder
from evalframe.runs.results import Run

EVALUATED, IN_COHORT, SPEAKERS = 10, 6, 40
WORST_EER = 0.4
TOLERANCE = 1e-3  # of the scores' deviation, between two ways of computing them
NORMS = {"z": "z", "t": "t", "zt": "zt", "s": "s", "as": {"kind": "as", "top": 10}}
SILENT = "silent"


def check_system(system: Mapping[str, Any], folder: str | Path) -> None:
    """Raise AssertionError if a system, given as in an experiment file, breaks a rule. Its work stays in `folder`."""
    bench = _Bench(system, Path(folder).resolve())
    first = bench.run("first", workers=2)
    scores = bench.scores(first)
    _require(
        first.figures("system")["eer"] < WORST_EER, "it must tell simulated speakers apart, targets scoring higher"
    )
    settings = load_experiment(bench.experiment("first")).systems["system"]
    _require(pickle.loads(pickle.dumps(settings)) == settings, "its settings must survive pickling, to reach workers")
    _require(bench.run("first").results["stages"]["computed"] == 0, "a second run must reuse every stage")

    reversed_lists = {name: table.reverse() for name, table in bench.lists.items()}
    again = bench.run("again", reversed_lists, store="another-store", workers=1)
    _require(bench.scores(again).equals(scores), "the workers and the order of the lists must not change a score")

    trials = bench.lists["trials"]
    sparse = trials.filter(pl.col("model").rank("dense") == (pl.col("test").rank("dense") + 1) % (4 * EVALUATED) + 1)
    for name, lists, protocol in [
        ("a sparse list", {"trials": sparse}, {}),
        ("fewer models", {"trials": trials.filter(pl.col("model").str.ends_with("3"))}, {}),
        ("a full matrix", {}, {"trials": "all", "tests": str(bench.path("first", "tests")), "keep_scores": True}),
    ]:
        _require_alike(scores, bench.scores(bench.run("other", lists, protocol)), f"{name} must give the same scores")

    with_silence = {"trials": trials.vstack(trials.head(1).with_columns(test=pl.lit(SILENT)))}
    try:
        bench.run("other", with_silence)
    except InputError as error:
        _require(SILENT in str(error), "a silent recording must be named")
    dropped = bench.run("other", with_silence, drop_unusable=True)
    _require_alike(scores, bench.scores(dropped), "a silent recording must not change other scores")

    normalized = bench.run("other", systems={name: {**system, "norm": norm} for name, norm in NORMS.items()})
    for name in NORMS:
        _require(normalized.figures(name)["eer"] < WORST_EER, f"it must work with the normalization '{name}'")


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise AssertionError(f"The system does not conform: {rule}.")


def _require_alike(expected: pl.DataFrame, found: pl.DataFrame, rule: str) -> None:
    both = expected.join(found, on=["model", "test"])
    differences = np.abs(both["score"].to_numpy() - both["score_right"].to_numpy())
    _require(differences.max() <= TOLERANCE * expected["score"].to_numpy().std(), rule)


class _Bench:
    """A system on the corpus. Models have one to four utterances of one session, and tests come from the other."""

    def __init__(self, system: Mapping[str, Any], folder: Path) -> None:
        self._system, self._folder = system, folder
        audio = folder / "simulated-audio"
        if not (audio / f"{SILENT}.wav").exists():
            simulate_corpus(audio, speakers=SPEAKERS, sessions=2, files=4, seconds=1.5)
            soundfile.write(audio / f"{SILENT}.wav", np.zeros(RATE), RATE)
        manifest = read_folder(audio).with_columns(pl.format("{}/{}", pl.lit(str(audio)), "path").alias("path"))
        spoken = manifest.filter(pl.col("utt") != SILENT).select("utt", "speaker")
        number = pl.col("speaker").rank("dense")
        evaluated = spoken.filter(number <= EVALUATED)
        tests = evaluated.filter(pl.col("utt").str.contains("session1"))
        enrolled = evaluated.join(tests, on="utt", how="anti")
        enroll = pl.concat(
            enrolled.sort("utt").group_by("speaker").head(count).with_columns(model=pl.col("speaker") + f"-{count}")
            for count in range(1, 5)
        )
        pairs = enroll.select("model", own="speaker").unique().join(tests, how="cross")
        self.lists = {
            "audio": manifest.select("utt", "path"),
            "enroll": enroll,
            "tests": tests,
            "trials": pairs.select("model", test="utt", label=pl.col("own") == pl.col("speaker")).sort("model", "test"),
            "cohort": spoken.filter(number.is_between(EVALUATED + 1, EVALUATED + IN_COHORT)),
            "background": spoken.filter(number > EVALUATED + IN_COHORT),
        }

    def path(self, run_name: str, list_name: str) -> Path:
        return self._folder / run_name / f"{list_name}.tsv"

    def experiment(self, name: str) -> dict[str, Any]:
        protocol = {key: str(self.path(name, key)) for key in self.lists if key != "tests"}
        return {"protocol": protocol, "systems": {"system": self._system}}

    def run(
        self,
        name: str,
        lists: Mapping[str, pl.DataFrame] | None = None,
        protocol: Mapping[str, Any] | None = None,
        store: str = "store",
        workers: int | None = None,
        **settings: Any,
    ) -> Run:
        (out := self._folder / name).mkdir(exist_ok=True)
        for key, table in {**self.lists, **(lists or {})}.items():
            table.write_csv(self.path(name, key), separator="\t")
        experiment = self.experiment(name) | settings
        experiment["protocol"] |= protocol or {}
        return run(experiment, out=out, store=self._folder / store, workers=workers, report=False, progress=False)

    @staticmethod
    def scores(finished: Run) -> pl.DataFrame:
        scores = finished.scores("system")
        ids = {name: scores[name].values.tolist() for name in ("model", "test")}
        return pl.DataFrame(ids | {"score": scores.values}).sort(*ids)
