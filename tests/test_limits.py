"""Files and sweeps past a limit are refused with little memory, and those within it are read."""

import gzip
import io
import itertools
import struct
import tracemalloc

import numpy as np
import polars as pl
import pytest

from evalframe import InputError
from evalframe.experiment.loading import load_experiment
from evalframe.formats import files, kaldi_models, limits
from evalframe.formats.embeddings.opening import open_embeddings
from evalframe.formats.kaldi_data import read_id_maps
from evalframe.formats.languages import read_languages
from evalframe.formats.lists import read_enrolment, read_manifest, read_utterances
from evalframe.formats.meta import Meta, is_table
from evalframe.formats.opening import open_trials
from evalframe.formats.transcripts import read_transcripts
from evalframe.sweep import axes, expansion

LINE_LIMIT = 300_000
ALLOWED_MEMORY = 12 << 20


def vectors(path):
    return open_embeddings([path])


TEXT_READERS = {
    "key": lambda path: list(open_trials(path, False).tables()),
    "scores": lambda path: list(open_trials(path, True).tables()),
    "utterances": read_utterances,
    "enrolment": read_enrolment,
    "manifest": read_manifest,
    "languages": read_languages,
    "meta": lambda path: Meta([path]).tables,
    "map": read_id_maps,
    "transcripts": lambda path: read_transcripts([path], None),
    "experiment": load_experiment,
    "model": kaldi_models.read_plda,
    "vectors": vectors,
}


@pytest.fixture
def short_lines(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", LINE_LIMIT)
    monkeypatch.setattr(files, "BLOCK_BYTES", 1 << 16)


def saved(path, data, size=None):
    """A hole fills it up to `size`, and takes no room on the disk."""
    with path.open("wb") as file:
        file.write(gzip.compress(data, 1) if path.suffix == ".gz" else data)
        file.truncate(size)
    return path


def refusal(read, path):
    tracemalloc.start()
    try:
        with pytest.raises(InputError) as caught:
            read(path)
        assert tracemalloc.get_traced_memory()[1] < ALLOWED_MEMORY
    finally:
        tracemalloc.stop()
    assert path.name in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def junk(tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("junk"), 2 * ALLOWED_MEMORY
    return {
        "limit of": [saved(folder / name, b"a" * size) for name in ("line", "line.gz")],
        "UTF-8": [saved(folder / "binary", b"", 1 << 29), saved(folder / "binary.gz", bytes(size))],
    }


@pytest.mark.parametrize("read", TEXT_READERS.values(), ids=TEXT_READERS)
def test_one_endless_line_and_a_binary_file_are_refused(junk, short_lines, read):
    for cause, paths in junk.items():
        for path in paths:
            assert cause in refusal(read, path)


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize(
    ("name", "start", "reader"),
    [
        ("key", b"a b target\n" * 24_000, "key"),
        ("list", b"a b\n" * 70_000, "utterances"),
        ("v.scp", b"a b:1\n", "vectors"),
        ("v.txt", b"a 0.1 0.2\nb ", "vectors"),
        ("v.ark", b"a  [ 0.1 0.2 ]\nb  [ ", "vectors"),
    ],
    ids=["key", "list", "scp", "text", "archive"],
)
def test_a_later_line_is_limited_too(tmp_path, short_lines, name, start, reader, ending):
    path = saved(tmp_path / (name + ending), start + b"1" * 4 * LINE_LIMIT)
    with pytest.raises(InputError, match=f"{name}.*longer than the limit of 300,000 bytes"):
        TEXT_READERS[reader](path)


def test_a_line_at_the_limit_is_read(tmp_path, short_lines):
    utts = [f"{number:029}" for number in range(LINE_LIMIT // 30 - 1)]
    line = " ".join(["s" * 30, *utts])
    assert files.HEAD_BYTES < len(line) == LINE_LIMIT
    path = saved(tmp_path / "lang2utt", f"{line}\nt u v\n".encode())
    assert not is_table(path)
    assert read_enrolment(path)["utt"].to_list() == read_languages(path)["utt"].to_list() == [*utts, "u", "v"]


def test_vectors_under_a_header_longer_than_a_head_are_read(tmp_path):
    names = [f"dimension_of_the_supervector_{number}" for number in range(9000)]
    path = saved(tmp_path / "v.csv", f"id,{','.join(names)}\na{',0.5' * len(names)}\n".encode())
    assert vectors(path).table.select("id", "dimension").rows() == [("a", len(names))]


def npy_header(shape, by_column=False):
    np.lib.format.write_array_header_1_0(
        data := io.BytesIO(), {"descr": "<f4", "fortran_order": by_column, "shape": shape}
    )
    return data.getvalue()


def test_headers_that_claim_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 1 << 30)
    wide, tall, many = npy_header((1 << 30,)), npy_header((2, 1 << 20), by_column=True), npy_header((10**12, 4))
    ark = b"a \0BFV \x04" + struct.pack("<i", 1 << 30)
    for cause, path in [
        ("1,073,741,824 dimensions", saved(tmp_path / "v.ark", ark, len(ark) + (4 << 30))),
        ("1,073,741,824 dimensions", saved(tmp_path / "v.ark.gz", ark + bytes(2 * ALLOWED_MEMORY))),
        ("expected an id", saved(tmp_path / "zeros.ark.gz", bytes(2 * ALLOWED_MEMORY))),
        ("1,073,741,824 dimensions", saved(tmp_path / "v.npy", wide, len(wide) + (4 << 30))),
        ("cut short", saved(tmp_path / "many.npy", many)),
        ("machine's memory", saved(tmp_path / "many.npy.gz", many)),
        ("no NumPy array", saved(tmp_path / "header.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff", 5 << 30)),
    ]:
        assert cause in refusal(vectors, path)
    assert "limit of 1,073,741,824" in refusal(kaldi_models.read_vector, saved(tmp_path / "mean", ark[2:], 5 << 30))
    monkeypatch.setattr(limits, "MEMORY_BYTES", 1 << 20)
    saved(tmp_path / "tall.ids", b"a\nb\n")
    assert "row by row" in refusal(vectors, saved(tmp_path / "tall.npy", tall, len(tall) + (8 << 20)))


def test_empty_arrays_that_claim_too_much(tmp_path):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    for name, rows, dimension, cause in [("wide", 2, 10**10, "dimensions"), ("long", 10**12, 4, "lines or ids")]:
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            for group in (file, zarr.open_group(tmp_path / f"{name}.zarr")):
                create = group.create_dataset if group is file else group.create_array
                create("ids", shape=(rows,), dtype="i8", chunks=(2,))
                create("vectors", shape=(rows, dimension), dtype="f4", chunks=(2, 4))
        for ending in ("h5", "zarr"):
            assert cause in refusal(vectors, tmp_path / f"{name}.{ending}")
    zarr.open_group(path := tmp_path / "chunk.zarr").create_array("a", shape=(4,), dtype="f4", chunks=(10**14,))
    assert "smaller chunks" in refusal(vectors, path)
    for side, cause in [(10**9, "lines or ids"), (10**6, "lines or cells")]:
        with h5py.File(path := tmp_path / "key.h5", "w") as file:
            for name, shape in {"modelset": (side,), "segset": (side,), "trial_mask": (side, side)}.items():
                file.create_dataset(name, shape, "i1", chunks=True)
        assert cause in refusal(TEXT_READERS["key"], path)


@pytest.mark.parametrize("line", [b"a 0.1 0.2 0.3%b\n", b"a  [ 0.1 0.2 0.3%b ]\n"])
def test_the_dimension_of_text_is_limited(tmp_path, monkeypatch, line):
    monkeypatch.setattr(limits, "MAX_DIMENSION", 3)
    assert vectors(saved(tmp_path / "v", line % b"")).table["dimension"].to_list() == [3]
    assert "4 dimensions, and the limit is 3" in refusal(vectors, saved(tmp_path / "v", line % b" 0.4"))


def test_what_is_read_whole_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 1 << 20)
    np.savez_compressed(tmp_path / "v.npz", a=np.zeros(1 << 17))
    assert "uncompressed" in refusal(vectors, tmp_path / "v.npz")
    assert "uncompressed" in refusal(vectors, saved(tmp_path / "v.txt.gz", b"a 0.1 0.2\n" * 10**5))
    for path in (saved(tmp_path / "list", b"a\n" * 10**6, 1 << 32), saved(tmp_path / "list.gz", b"a\n" * 10**6)):
        assert "limit of 262,144 bytes" in refusal(read_utterances, path)
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    assert len(read_utterances(saved(tmp_path / "list", b"a\nb\n"))) == 2
    assert "3 lines" in refusal(read_utterances, saved(tmp_path / "list", b"a\nb\nc\n"))
    monkeypatch.setattr(limits, "MAX_LINES", 2)
    pl.DataFrame({"model": [*"abc"], "test": [*"abc"]}).write_parquet(tmp_path / "key")
    assert "limit of 2 lines" in refusal(TEXT_READERS["key"], tmp_path / "key")


def swept(sweep, fusions=None):
    fusions = {"f": {"kind": "sum", "systems": ["a", "b"]}} if fusions is None else fusions
    return load_experiment({"systems": {"a": {}, "b": {}}, "fusions": fusions, "sweep": sweep}).sweep.points


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        ({f"a.model.{key}": range(1, 1001) for key in ("C", "degree", "gamma", "coef0")}, "2,000,000,000,000 points"),
        ({"a.model.C": range(1, 201), "b.model.C": range(1, 201)}, "40,400 points"),
        ({"a.model.C, b.model.C": range(1, 5001)}, "15,000 points"),
        ({"a.model.C": {"uniform": [1, 2]}, "samples": 10**12}, "1,000,000,000,000 points"),
        ({"a.model.C": range(1, 10**30)}, "100,000 values"),
        ({"a.model.C": itertools.count(1)}, "100,000 values"),
        ({"a.model.C": np.broadcast_to(1.0, 10**12)}, "100,000 values"),
        ({"a.model.C": {"choice": range(10**12)}, "samples": 2}, "100,000 values"),
    ],
)
def test_a_huge_sweep_is_refused_before_any_point_is_made(monkeypatch, sweep, cause):
    monkeypatch.delattr(expansion.Expansion, "_point")
    with pytest.raises(InputError, match=cause):
        swept(sweep)


def test_swept_members_of_a_fusion_count_too(monkeypatch):
    sweep = {"a.model.C": [1, 2, 3], "b.model.C": [1, 2], "f.systems": [["a", "b"], ["b", "a"]]}
    monkeypatch.setattr(axes, "MAX_POINTS", 3 + 2 + 2 * 6)
    assert len(swept(sweep)) == 17
    monkeypatch.setattr(axes, "MAX_POINTS", 16)
    with pytest.raises(InputError, match="limit is 16 points"):
        swept(sweep)


def test_integers_are_drawn_from_any_range():
    points = swept({"a.model.C": {"integers": [1, 10**20]}, "samples": 5}, {}).values()
    assert len({point.values["model.C"] for point in points if 1 <= point.values["model.C"] <= 10**20}) == 5


def test_linked_keys_and_fusions_load_in_linear_time(monkeypatch):
    """Each look at a point's places, and each value that is spelled, counts as a step."""
    steps = itertools.count()

    class Counting(expansion.Point):
        def __getattribute__(self, name):
            next(steps)
            return super().__getattribute__(name)

    monkeypatch.setattr(expansion, "Point", Counting)
    monkeypatch.setattr(expansion, "as_text", lambda value: (next(steps), axes.as_text(value))[1])
    marks = [next(steps)]
    for size in (20, 80):
        assert len(swept({"a.model.C, b.model.C": range(1, size + 1)})) == 3 * size
        marks.append(next(steps))
    assert marks[2] - marks[1] < 4.1 * (marks[1] - marks[0])
