"""What passes through the client, for the same ids and targets with 1, 4 and 16 times the non-targets.

Blocks are shrunk, so that their number grows as it does on a long list. All data are simulated.
"""

import threading
from collections import Counter, defaultdict
from functools import cache

import cloudpickle
import numpy as np
import polars as pl
import pytest

import evalframe
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Held, Scratch, Spilled, collect
from evalframe.engine.storage.store import Grid
from evalframe.engine.work.regrouping import Pieces, in_blocks
from evalframe.engine.work.scheduler import Embedded
from tests.protocols import write_archive, write_table

FACTORS = (1, 4, 16)
BLOCK = 8192
SIDE, LANGUAGES, LANGUAGE_TESTS = 512, 64, 4096  # either matrix has 32 blocks
MATRIX_SIDE = 2048
BOOKKEEPING = 800  # bytes a task: a tenth of a byte for each of its trials
# Counts by id and by pair of languages leave out their zeros, so they grow until they are full.
FILLING = {"hard_groups": 16 * LANGUAGE_TESTS, "languages": 24 * LANGUAGES**2}
SLACK = 3000  # for what is bounded, but not equal from list to list, such as the corners of a ROC


class Traffic:
    """Takes the scheduler's place. By a graph's label it notes the `most` that any such graph took, in pickled bytes.

    `read` counts what is read of the store and its scratch folders outside of tasks, and so by the client.
    """

    def __init__(self, patch):
        self.most, self.read, self.state = defaultdict(Counter), Counter(), threading.local()
        patch.setattr(Embedded, "run", lambda _, tasks, advance, wanted=(): self.run(tasks, wanted))
        for kind, name in ((Artifact, "read"), (Artifact, "names"), (Spilled, "read"), (Spilled, "view")):
            patch.setattr(kind, name, self.counting(getattr(kind, name), f"{kind.__name__}.{name}"))

    def counting(self, method, name):
        def counted(source, which, *more):
            value = method(source, which, *more)
            if not getattr(self.state, "in_task", False):
                self.read["text" if which == ["bytes"] else name] += size(value)
            return value

        return counted

    def run(self, tasks, wanted):
        functions = []

        @cache
        def result(task):
            functions.append(task.function)
            return task.function(*map(result, task.inputs))

        self.state.in_task = True
        results = [result(task) for task in (*wanted, *tasks)][: len(wanted)]
        self.state.in_task = False
        self.most[tasks[0].key.rpartition("-")[0]] |= Counter(
            tasks=len(tasks), received=size(results), sent=size(functions), largest=max(map(size, functions))
        )
        return results


def size(value):
    return len(cloudpickle.dumps(value))


def write_trials(folder, factor, models, tests):
    """Test t is of the speaker, or language, t % models. Every test meets factor / 16 of the models."""
    test, step = np.divmod(np.arange(tests * models * factor // 16), models * factor // 16)
    # Even the shortest list has every pair of languages, since their counts are by pair.
    model = (test + (step > 0) * (1 + (step + test // models) % (models - 1))) % models
    random = np.random.default_rng(factor)
    ids = {"model": "m" + pl.Series(model).cast(str).str.zfill(3), "test": "t" + pl.Series(test).cast(str).str.zfill(4)}
    table, order = pl.DataFrame(ids), random.permutation(len(test))
    label = np.where(step == 0, "target", "nontarget")
    table.with_columns(label=label, room=test % 3)[order].write_csv(folder / "trials.tsv", separator="\t")
    shared, systems = random.normal(size=len(test)) + 3 * (step == 0), {}
    for name in "ab":
        scores = table.with_columns(score=(shared + random.normal(size=len(test))).round(4))
        scores.write_csv(folder / f"{name}.tsv", separator="\t")
        systems[name] = {"scores": str(folder / f"{name}.tsv")}
    return {"trials": str(folder / "trials.tsv")}, systems


def write_vectors(folder, side):
    random = np.random.default_rng(0)
    voices = random.normal(size=(side, 8))
    roles = {"m{:03}": voices, "t{:04}": voices, "c{}": random.normal(size=(20, 8))}
    vectors = {
        name.format(at): one + random.normal(size=8) / 2 for name, own in roles.items() for at, one in enumerate(own)
    }
    write_archive(folder / "vectors.ark", vectors)
    write_table(folder / "cohort.tsv", "utt", [[f"c{at}"] for at in range(20)])
    system = {"vectors": {"kind": "file", "path": str(folder / "vectors.ark")}, "model": "cosine", "norm": "s"}
    return {"cohort": str(folder / "cohort.tsv")}, {"cosine": system}


def trained_on_a_list(folder, factor):
    protocol, systems = write_vectors(folder, SIDE)
    return {"protocol": protocol | write_trials(folder, factor, SIDE, SIDE)[0], "systems": systems}


def full_matrix(folder, factor):
    """Models meet the tests of their own group, of which there are 16, 4 or 1."""
    protocol, systems = write_vectors(folder, MATRIX_SIDE)
    rows = [(f"m{at:03}", f"t{at:04}", f"s{at}", f"g{at % (16 // factor)}") for at in range(MATRIX_SIDE)]
    write_table(folder / "enroll.tsv", "model utt speaker room", [(model, model, *rest) for model, _, *rest in rows])
    write_table(folder / "tests.tsv", "utt speaker room", [row[1:] for row in rows])
    lists = {name: str(folder / f"{name}.tsv") for name in ("enroll", "tests")}
    return {"protocol": protocol | lists | {"trials": "all", "where": "model_room = test_room"}, "systems": systems}


def score_files(folder, factor):
    """With conditions, intervals, a logistic fusion, a study by the SVM, and the report."""
    protocol, systems = write_trials(folder, factor, SIDE, SIDE)
    return {
        "protocol": protocol | {"by": "room", "ci": True, "draws": 100, "hard": "svm"},
        "systems": systems,
        "fusions": {"both": {"kind": "logistic", "systems": ["a", "b"], "folds": 3}},
    }


def languages(folder, factor):
    protocol, systems = write_trials(folder, factor, LANGUAGES, LANGUAGE_TESTS)
    return {
        "protocol": protocol | {"task": "language", "hard": True, "draws": 100},
        "systems": systems,
        "fusions": {"both": {"kind": "logistic", "systems": ["a"], "folds": 3}},
    }


def traffic_of(job, folder, factor):
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (BLOCK, BLOCK))
        patch.setattr("evalframe.engine.storage.scratch.PIECE_ROWS", BLOCK)
        patch.setattr("evalframe.engine.figures.hard.PIECE_ROWS", 256)
        patch.setattr("evalframe.formats.files.BLOCK_BYTES", 20 * BLOCK)
        patch.setattr("evalframe.engine.lists.join.RUNS_PER_TASK", 1)
        patch.setattr("evalframe.engine.lists.matrix.PANEL_TILES", 1)
        patch.setattr("evalframe.report.plots.save_plot", lambda *given: [path.touch() for path in given[-1]])
        traffic = Traffic(patch)
        run = evalframe.run(job(folder, factor), out=folder / "out", report=job is score_files, progress=False)
    return traffic, run


@pytest.mark.parametrize(
    ("job", "graphs"),
    [
        (trained_on_a_list, {"reading", "sorting", "scores", "normalized", "ranking", "per_test"}),
        (full_matrix, {"targets", "counting"}),
        (score_files, {"joining", "logistic_training", "hard_svm", "hard_trials", "hard_groups", "resampling"}),
        (languages, {"languages", "contrasted", "hard_list"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_only_a_few_bytes_a_block_grow_with_the_nontargets(job, graphs, tmp_path):
    traffics, runs = zip(*(traffic_of(job, tmp_path / str(factor), factor) for factor in FACTORS), strict=True)
    sizes = [(one["trials"], one["targets"]) for one in (run.results["systems"][0] for run in runs)]
    assert sizes == [(factor * sizes[0][0], sizes[0][1]) for factor in FACTORS]
    first, middle, last = traffics
    assert graphs <= last.most.keys()

    for traffic in (middle, last):
        for label in traffic.most.keys() & first.most.keys():
            more = traffic.most[label] - first.most[label]
            more["received"] -= FILLING.get(label, 0)
            assert max(more["received"], more["sent"]) <= SLACK + BOOKKEEPING * more["tasks"], (label, more)
            # A task may carry one edge for each block, but never a place in every other block.
            assert more["largest"] <= 400 + 16 * traffic.most[label]["tasks"], (label, more)

    # A hard list is an output, whose text the client copies to its folder block by block.
    copied = [traffic.read.pop("text", 0) for traffic in traffics]
    assert copied[-1] <= 1.1 * sum(path.stat().st_size for path in runs[-1].folder.glob("*hard-trials.tsv"))
    # Work that is one task runs in the client, as that on a short hard list does.
    assert middle.read.total() <= first.read.total() + 32 * BLOCK
    # The ROCs gain corners, of which a target has at most one.
    assert last.read.total() <= first.read.total() + SLACK + 32 * sizes[0][1]


@pytest.mark.parametrize("seed", range(20))
def test_runs_regroup_into_blocks_and_pieces(seed, tmp_path):
    random = np.random.default_rng(seed)
    lengths = np.r_[random.integers(0, 4, 6) * random.integers(1, 9), 1][random.permutation(7)]
    values, scratch = np.split(np.arange(lengths.sum()), lengths.cumsum()[:-1]), Scratch(tmp_path if seed % 2 else None)
    runs = [scratch.hold({"value": one}) for one in values]
    grid = Grid.even("trial", int(random.integers(1, lengths.sum() + 1)), int(random.integers(1, 12)))
    blocks = [collect(block, ["value"])["value"].tolist() for block in in_blocks(runs, lengths, grid)]
    assert blocks == [list(range(grid.rows))[rows] for rows in grid.slices()]

    cuts = [np.r_[0, np.sort(random.integers(0, length + 1, 3)), length] for length in lengths]
    pieces = Pieces.of(scratch, list(zip(runs, cuts, strict=True)))
    assert pieces.count == 4
    for at in range(4):
        expected = np.concatenate([one[own[at] : own[at + 1]] for one, own in zip(values, cuts, strict=True)])
        assert collect(pieces.slices(at), ["value"])["value"].tolist() == expected.tolist()


def test_a_changed_list_of_runs_is_not_unpickled(tmp_path):
    pieces = Pieces.of(Scratch(tmp_path), [(Held({"value": np.arange(3)}), np.array([0, 3]))])
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes().replace(b"value", b"other"))
    with pytest.raises(OSError, match="does not read back"):
        pieces.slices(0)
