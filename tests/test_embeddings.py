"""Vectors saved in every usual way give the same numbers, and doubtful files are refused."""

import gzip
import pickle
import shutil
import subprocess
import zipfile

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray
import zarr

import evalframe
from evalframe import InputError
from evalframe.engine.storage.store import fingerprint
from evalframe.formats.embeddings.storage import Chunked
from evalframe.plan.sources import VectorSource
from evalframe.vectors.file import VectorFiles
from tests.protocols import VectorProtocol, vectors_of, write_archive

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")

PAIR = {"u1": [0.5, -1.0], "u2": [32.0, 2**-10]}
SMALL = {"models": 3, "tests_each": 2, "background": 4, "cohort": 0, "dimension": 8}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def lines(ids, matrix, form="{} {}\n"):
    return "".join(form.format(utt, " ".join(map(repr, row))) for utt, row in zip(ids, matrix.tolist(), strict=True))


def ark(folder, ids, matrix, dtype="<f4", name="v.ark"):
    folder.mkdir(parents=True, exist_ok=True)
    write_archive(folder / name, dict(zip(ids, matrix, strict=True)), dtype)
    return folder / name


def scp(folder, ids, matrix, written="v.ark"):
    content = ark(folder, ids, matrix).read_bytes()
    offsets = {utt: content.index(f"{utt} \0B".encode()) + len(utt) + 1 for utt in sorted(ids)}
    return save(folder / "v.scp", "".join(f"{utt} {written}:{offset}\n" for utt, offset in offsets.items()))


def npy(folder, ids, matrix, listing="v.ids"):
    save(folder / listing, "\n".join(ids))
    np.save(folder / "v.npy", matrix)
    return folder / "v.npy"


def npy_with_npy_ids(folder, ids, matrix):
    np.save(folder / "ids.npy", ids)
    np.save(folder / "v.npy", matrix)
    return folder


def tree(folder, ids, matrix):
    for at, (utt, row) in enumerate(zip(ids, matrix, strict=True)):
        (folder / utt).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{utt}.npy", row.reshape([1] * (at % 3) + [-1]))
    return folder


def npz(folder, arrays, write=np.savez):
    write(folder / "v.npz", **arrays)
    return folder / "v.npz"


def hdf5(folder, arrays, **options):
    with h5py.File(folder / "v.h5", "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return folder / "v.h5"


def store(folder, ids, matrix, version=3, axes=("utt", "dimension")):
    array = xarray.DataArray(matrix, {"utt": ids}, axes, name="vectors")
    array.to_zarr(folder / "v.zarr", mode="w", zarr_format=version, encoding={"vectors": {"chunks": (16, 5)}})
    return folder / "v.zarr"


def store_by_id(folder, ids, matrix):
    group = zarr.open_group(folder / "v.zarr", mode="w")
    for utt, row in zip(ids, matrix, strict=True):
        group.create_array(utt, data=row)
    return folder / "v.zarr"


def text_matrix(folder, ids, matrix):
    np.savetxt(folder / "v.txt", matrix)
    save(folder / "v_ids.csv", "utt,speaker\n" + "".join(f"{utt},s\n" for utt in ids))
    return folder / "v.txt"


def mixed(folder, ids, matrix):
    writers = [scp, npy, store, lambda *given: FORMATS["npz by id"](*given), lambda *given: FORMATS["csv"](*given)]
    for at, write in enumerate(writers):
        (folder / str(at)).mkdir(exist_ok=True)
        write(folder / str(at), ids[at :: len(writers)], matrix[at :: len(writers)])
    save(folder / "README.txt", "Extracted in 2024 with version 1.2\n")
    return folder


def by_id(ids, matrix):
    return dict(zip(ids, matrix, strict=True))


FORMATS = {
    "ark": ark,
    "double ark": lambda at, ids, rows: ark(at, ids, rows, "<f8"),
    "gzipped ark": lambda at, ids, rows: save(at / "z.ark.gz", ark(at, ids, rows).read_bytes()),
    "text ark": lambda at, ids, rows: save(at / "v.txt", lines(ids, rows, "{}  [ {} ]\n")),
    "one-row matrices": lambda at, ids, rows: save(at / "v.ark", lines(ids, rows, "{}  [\n  {} ]\n")),
    "scp": scp,
    "npy": npy,
    "npy by columns": lambda at, ids, rows: npy(at, ids, np.asfortranarray(rows, ">f8"), "ids.txt"),
    "npy of halves": lambda at, ids, rows: npy(at, ids, rows.astype("f2")[:, None]),
    "npy with npy ids": npy_with_npy_ids,
    "npy tree": tree,
    "npy glob": lambda at, ids, rows: tree(at, ids, rows) / "**/*.npy",
    "npz by id": lambda at, ids, rows: npz(at, by_id(ids, rows)),
    "packed npz by id": lambda at, ids, rows: npz(at, by_id(ids, rows[:, None]), np.savez_compressed),
    "npz matrix": lambda at, ids, rows: npz(at, {"speakers": ["s"] * len(ids), "utt_ids": ids, "x": rows}),
    "packed npz matrix": lambda at, ids, rows: npz(at, {"a": np.array(ids, "S"), "b": rows}, np.savez_compressed),
    "hdf5 by id": lambda at, ids, rows: hdf5(at, by_id(ids, rows)),
    "packed hdf5 by id": lambda at, ids, rows: hdf5(at, by_id(ids, rows), compression="gzip"),
    "hdf5 matrix": lambda at, ids, rows: hdf5(at, {"ids": ids, "x": rows.astype("f2")}),
    "packed hdf5 matrix": lambda at, ids, rows: hdf5(at, {"ids": ids, "x": rows}, compression="gzip"),
    "zarr": store,
    "zarr 2": lambda at, ids, rows: store(at, ids, rows, 2),
    "zarr by id": store_by_id,
    "text": lambda at, ids, rows: save(at / "v.ivec.gz", lines(ids, rows, "{} {} \n")),
    "csv": lambda at, ids, rows: save(at / "v.csv", pd.DataFrame(rows.astype("f8"), ids).to_csv()),
    "text matrix": text_matrix,
    "mixed folder": mixed,
    "mixed glob": lambda at, ids, rows: mixed(at, ids, rows) / "*/*",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A protocol whose numbers every precision holds exactly, its vectors in shuffled order, and its scores."""
    protocol = VectorProtocol(tmp_path_factory.mktemp("reference"), **SMALL)
    protocol.vectors = {utt: row.astype("f2").astype("f4") for utt, row in protocol.vectors.items()}
    ids = np.random.default_rng(1).permutation(list(protocol.vectors)).tolist()
    return protocol, ids, protocol.matrix(ids).astype("f4"), protocol.run()


def identity_of(path):
    source = VectorSource(VectorFiles(path=path))
    source.locate(source.ids, "exact")
    return fingerprint(source.identity(source.ids.sort()))


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_vectors_and_scores(reference, tmp_path, name):
    protocol, ids, matrix, expected = reference
    path = FORMATS[name](tmp_path, ids, matrix)
    assert vectors_of(path) == by_id(ids, matrix.tolist())
    run = protocol.run({"svm": {"vectors": {"kind": "file", "path": str(path)}}}, out=tmp_path / "out")
    assert run.scores("svm").equals(expected.scores("svm"))


@pytest.mark.parametrize("name", FORMATS)
def test_the_identity_follows_numbers_and_ids(reference, tmp_path, name):
    _, ids, matrix, _ = reference
    edited = matrix.copy()
    edited[-1, -1] += 1
    versions = [(ids, matrix), (ids, edited), ([ids[1], ids[0], *ids[2:]], matrix)]
    assert len({identity_of(FORMATS[name](tmp_path, *version)) for version in versions}) == 3


def test_an_edited_id_list_invalidates_the_store(reference, tmp_path):
    protocol, ids, matrix, expected = reference
    systems = {"svm": {"vectors": {"kind": "file", "path": str(npy(tmp_path, ids, matrix))}}}
    protocol.run(systems, out=tmp_path / "out")
    assert protocol.run(systems, out=tmp_path / "out").results["stages"]["computed"] == 0
    swap = {"e0000-3": "e0001-3", "e0001-3": "e0000-3"}
    save(tmp_path / "v.ids", "\n".join(swap.get(utt, utt) for utt in ids))
    scores = protocol.run(systems, out=tmp_path / "out").scores("svm")
    np.testing.assert_allclose(scores.sel(test="e0000-3"), expected.scores("svm").sel(test="e0001-3"), atol=1e-6)


def test_a_runs_own_vectors_are_read_back(reference, tmp_path):
    vectors = reference[3].vectors("svm")
    vectors.to_zarr(tmp_path / "own.zarr")
    assert vectors_of(tmp_path / "own.zarr") == by_id(vectors["utt"].values, vectors.values.tolist())


@pytest.mark.parametrize("name", ["npy tree", "npy glob", "npz by id", "hdf5 by id", "zarr by id"])
def test_ids_with_slashes(tmp_path, name):
    vectors = {"id1/a/1.wav": [1, 2], "id1/b/1.wav": [3, 4], "id2/a/1.wav": [5, 6]}
    assert vectors_of(FORMATS[name](tmp_path, list(vectors), np.array(list(vectors.values()), "f4"))) == vectors


@pytest.mark.parametrize("name", ["ark", "npy", "text ark", "packed hdf5 matrix", "zarr", "gzipped ark"])
def test_scattered_and_repeated_rows(tmp_path, name):
    matrix = np.random.default_rng(2).normal(size=(200, 10 if name == "zarr" else 300)).astype("f4")
    source = VectorSource(VectorFiles(path=FORMATS[name](tmp_path, [f"u{at}" for at in range(200)], matrix)))
    rows = [199, 3, 0, 100, 4, 3, 150, 20]
    utts = pl.Series([f"u{row}" if at else f"u{row}:a" for at, row in enumerate(rows)])
    assert source.locate(pl.concat([utts.unique(), pl.Series(["x"])]), "exact") == ["x"]
    assert source.holds(pl.Series(["u3", "u5", "x"])).tolist() == [True, False, False]
    blocks = [reader() for reader in source.readers(utts, [slice(0, 6), slice(6, 8)])]
    np.testing.assert_array_equal(np.concatenate(blocks), matrix[rows])
    with pytest.raises(InputError, match="two sides of u199"):
        source.locate(pl.Series(["u199:b"]), "exact")


def test_shuffled_chunks_are_unpacked_once(tmp_path, monkeypatch):
    ids, matrix = [f"u{at}" for at in np.random.default_rng(3).permutation(99)], np.arange(198.0).reshape(99, 2)
    reads, read = [], Chunked._read
    monkeypatch.setattr(Chunked, "_read", lambda *given: reads.append(1) or read(*given))
    assert vectors_of(hdf5(tmp_path, {"ids": ids, "x": matrix}, chunks=True)) == by_id(ids, matrix.tolist())
    assert len(reads) == 1


def test_an_archive_of_mixed_records_longer_than_one_window(tmp_path, monkeypatch):
    monkeypatch.setattr("evalframe.formats.kaldi.RELEASE_BYTES", 50)
    vectors = {"u" * (1 + at % 3) + str(at): [at, 0.5] for at in range(30)}
    ids, rows = list(vectors), np.array(list(vectors.values()))
    one_row = b"m \0BFM \4\1\0\0\0\4\2\0\0\0" + np.float32([7, 8]).tobytes()
    parts = [ark(tmp_path, ids[:20], rows[:20]).read_bytes(), b"t [ 1 2 ]\r\n\n", one_row]
    path = save(tmp_path / "all.ark", b"".join(parts) + ark(tmp_path, ids[20:], rows[20:], "<f8").read_bytes())
    assert vectors_of(path) == vectors | {"t": [1, 2], "m": [7, 8]}


@pytest.mark.parametrize(
    "text",
    [
        "u1  [ 0.5 -1 ]\r\n\r\nu2 [ 32 9.765625e-4 ]",
        "\ufeffu1\t0.5\t-1\r\n\r\nu2\t32\t9.765625E-04\r\n",
        "u1 0.5 -1\ru2   32  0.0009765625\r",
        "Embeddings of 2024\n;;\nid;x1;x2\nu1;0,5;-1;\nu2;32;0,0009765625;\n",
        "u1 0,5 \N{MINUS SIGN}1\nu2 32 0,0009765625\n",
        "# made by hand\nu1, 0.5, -1\nu2, 32, 0.0009765625\n",
        'utt,embedding\nu1,"[0.5, -1]"\nu2,"[32, 0.0009765625]"\n',
        "u1 [0.5, -1]\nu2 [32, 0.0009765625]\n",
        '"id","0","1"\n"u1","0,5","-1"\n"id","0","1"\n"u2","32","0,0009765625"\n',
        "utt x1 x2\nu1 .5 -1\nu2 +32 0.0009765625\n",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert vectors_of(save(tmp_path / "v.txt", text)) == PAIR


def test_odd_ids_and_cells_in_text(tmp_path):
    assert vectors_of(save(tmp_path / "v.txt", "007 1.5 2\n8 3 4.5\n")) == {"007": [1.5, 2], "8": [3, 4.5]}
    found = vectors_of(save(tmp_path / "v.csv", "spk 1,1.5,2,3\nb,4.5,,6\nc,7.5,oops,9\nshort,1.5,2\n"))
    np.testing.assert_equal(found, {"spk 1": [1.5, 2, 3], "b": [4.5, np.nan, 6], "c": [7.5, np.nan, 9]})


@pytest.mark.parametrize("written", ["exp/xv/v.ark", "/other/machine/exp/xv/v.ark", r"D:\exp\xv\v.ark"])
def test_an_scp_finds_its_moved_archive_and_not_a_namesake(tmp_path, written):
    listing = scp(tmp_path / "exp/xv", list(PAIR), list(PAIR.values()), written)
    assert vectors_of(listing) == PAIR
    moved = save(tmp_path / "data/v.scp", listing.read_bytes())
    ark(tmp_path / "data", ["u3", "u4"], np.ones((2, 2)))
    assert vectors_of(moved) == PAIR
    ark(tmp_path / "data", list(PAIR), np.ones((2, 2)))
    with pytest.raises(InputError, match=r"could be any of .*, which differ"):
        vectors_of(moved)
    shutil.rmtree(tmp_path / "exp")
    ark(tmp_path / "data", ["u2", "u1"], np.ones((2, 2)))
    with pytest.raises(InputError, match=r"line 1: .* has 'u2' at byte 3, not 'u1'"):
        vectors_of(moved)


@pytest.mark.skipif(not shutil.which("copy-vector"), reason="Kaldi is not on the PATH")
@pytest.mark.parametrize(("program", "form"), [("copy-vector", "{} [ {} ]\n"), ("copy-matrix", "{} [\n{} ]\n")])
@pytest.mark.parametrize("mode", ["ark", "ark,t"])
def test_files_that_kaldi_wrote(tmp_path, program, form, mode):
    matrix = np.random.default_rng(4).integers(-99, 99, (20, 6)) / 8
    ids = [f"u{at}" for at in range(20)]
    save(tmp_path / "given", lines(ids, matrix, form))
    subprocess.run([program, "ark:given", f"{mode},scp:v.ark,v.scp"], cwd=tmp_path, check=True, capture_output=True)
    for name in ("v.ark", "v.scp", "v.*"):
        assert vectors_of(tmp_path / name) == by_id(ids, matrix.tolist())


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"u1 \0BFV \4\2\0\0\0abcd", "v.ark", "cut short in the vector of 'u1'"),
        (b"u1 \0BFV \4\1\0\0\0abcdu2 \0BFV \4\1\0\0\0ab", "v.ark", "cut short in the vector of 'u2'"),
        (b"u1 [ 1 2 ]\nu2 [ 1", "v.ark", "cut short in the vector of 'u2'"),
        (b"u1 PKL\x80\x04N.", "v.ark", "not a whole Kaldi vector"),
        (b"u1 [\n 1 2\n 3 4 ]\n", "v.ark", "not a whole Kaldi vector"),
        (b"u1 [ 1 ]\nu1 [ 2 ]\n", "v.ark", "1 repeated id: u1"),
        (b"", "v.ark", "empty"),
        (b"", "v.scp", "holds no vectors"),
        (b"u1 copy-vector ark:a.ark - |\n", "v.scp", "Commands are never run"),
        (b"u1 gone.ark:3\n", "v.scp", "gone.ark is neither"),
        (pickle.dumps(PAIR), "v.bin", "is a pickle"),
        (b"PK\3\4", "v.pt", "is a pickle"),
        (b"0.5 1.5\n-2.5 3\n", "v.txt", "matrix with no ids"),
        (b"u1 [0.5 1.5\n 2.5]\n", "v.txt", "line 1: a bracket is not closed"),
        (b"id,speaker,0,1\nu1,103,0.5,1.5\n", "v.csv", "no part of the vectors: speaker"),
        (b",id,x1,x2\n0,1001,0.5,1.5\n", "v.csv", "no part of the vectors: id"),
        ("".join(f"u{at} 0.5 1.5 {at}\n" for at in range(9)), "v.txt", "last column after the id holds whole"),
        ("".join(f"u{at},spk,0.5,1.5\n" for at in range(9)), "v.txt", "first column after the id holds words"),
        ("u1 0.5 1.5\n".encode("utf-16"), "v.txt", "neither UTF-8"),
        (",u1,0.5,1.5\n", "v.csv", "line 1 has no id"),
        ("u1\nu2\n", "v.txt", "holds no vectors"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        vectors_of(save(tmp_path / name, content))


@pytest.mark.parametrize("name", ["ark", "gzipped ark", "npy", "npz matrix", "hdf5 matrix", "text", "zarr"])
def test_a_truncated_file_is_refused(reference, tmp_path, name):
    path = FORMATS[name](tmp_path, *reference[1:3])
    cut = path / "vectors/c/0/0" if path.is_dir() else path
    cut.write_bytes(cut.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"cut short|ended before|truncated|write it again"):
        vectors_of(path)


IDS, ROWS = ["a", "b"], np.array([[1.0, 2], [3, 4]])


def with_file(path, name, content):
    save(path.with_name(name), content)
    return path


def pickled_zarr(folder):
    from numcodecs import Pickle, VLenUTF8

    zarr.create_array(folder / "v.zarr", shape=(2,), dtype=str, zarr_format=2, filters=[VLenUTF8(), Pickle()])
    return folder / "v.zarr"


def torch_like(folder):
    with zipfile.ZipFile(folder / "v.bin", "w") as file:
        file.writestr("v/data.pkl", pickle.dumps(PAIR))
    return folder / "v.bin"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda at: npy(at, IDS, ROWS, "other.txt"), "matrix with no ids"),
        (lambda at: with_file(npy(at, IDS, ROWS, "ids.txt"), "w.npy", ""), "matrix with no ids"),
        (lambda at: with_file(npy(at, IDS, ROWS), "v.txt", "b\na"), "could be in any of v.txt, v.ids"),
        (lambda at: npy(at, [*IDS, "c"], ROWS), "has 2 rows, and .* has 3 ids"),
        (lambda at: npy(at, ["a", "a"], ROWS), "repeated utterance: line 2"),
        (lambda at: npy(at, IDS, ROWS.astype(object)), "never loaded"),
        (lambda at: npy(at, IDS, np.ones((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (lambda at: npz(at, {"ids": np.array(IDS, object), "x": ROWS}), "never loaded"),
        (lambda at: npz(at, {"ids": IDS, "x": ROWS, "y": ROWS}), "several matrices"),
        (lambda at: npz(at, {"p": IDS, "q": IDS, "x": ROWS}), "ids could be any of p, q"),
        (lambda at: npz(at, {"ids": ["a", "a"], "x": ROWS}), "1 repeated id: a"),
        (lambda at: npz(at, {"ids": IDS, "x": ROWS.astype(int)}), "no vectors or matrix of floats"),
        (lambda at: hdf5(at, {"ids": IDS[:1], "x": ROWS}), "has 2 rows, and ids has 1 id"),
        (lambda at: hdf5(at, {"x": ROWS}), "matrix with no ids"),
        (lambda at: store(at, IDS, ROWS, axes=("dimension", "utt")), "Save it transposed"),
        (
            lambda at: [ark(at, IDS, ROWS), npy(at, IDS, ROWS)],
            r"repeated ids: a, b. .*v.ark, .*v.npy",
        ),
        (pickled_zarr, "never loaded"),
        (torch_like, "never loaded"),
        (lambda at: at, "holds no Zarr store and no file"),
    ],
)
def test_nothing_is_paired_by_guesswork(tmp_path, write, message):
    with pytest.raises(InputError, match=message):
        vectors_of(write(tmp_path))


def test_settings_say_what_the_files_do_not(tmp_path):
    listing, path = save(tmp_path / "order", "b\na\n"), npz(tmp_path, {"ids": IDS, "x": ROWS, "y": -ROWS})
    assert vectors_of(path, array="y") == {"a": [-1, -2], "b": [-3, -4]}
    assert vectors_of(npy(tmp_path, IDS, ROWS), ids=listing) == {"b": [1, 2], "a": [3, 4]}
    for paths, settings, message in [
        (path, {"array": "z"}, "no matrix 'z'"),
        ([path, tmp_path / "v.npy"], {"array": "x", "ids": listing}, "cannot name the rows of both"),
        (ark(tmp_path, IDS, ROWS), {"ids": listing}, "Remove the ids setting"),
    ]:
        with pytest.raises(InputError, match=message):
            vectors_of(paths, **settings)


def test_a_vector_of_another_dimension_is_named(tmp_path):
    protocol = VectorProtocol(tmp_path, **SMALL)
    protocol.vectors["e0001-3"] = np.ones(5)
    with pytest.raises(InputError, match=r"e0001-3: its vector has 5 dimensions, the others 8, so .*vectors\.ark"):
        evalframe.check(protocol.experiment())


def test_real_kaldi_archives(real_data):
    samples = real_data / "lists/kaldi-format-samples"
    binary, text = (vectors_of(samples / f"vec1_{form}.scp") for form in "bt")
    assert binary.keys() == text.keys()
    np.testing.assert_allclose(list(binary.values()), list(text.values()), rtol=1e-5)

    folder = real_data / "lists/vivos-xvectors"
    through_scp, means = vectors_of(folder / "xvector.scp", 500), vectors_of(folder / "spk_xvector.scp")
    assert len(through_scp) == 760
    assert through_scp == vectors_of(folder / "xvector.*.ark", 500)
    assert vectors_of(folder, 500) == through_scp | means
    for speaker, kaldis_mean in means.items():
        own = [row for utt, row in through_scp.items() if utt.startswith(f"{speaker}-")]
        np.testing.assert_allclose(np.mean(own, axis=0), kaldis_mean, atol=1e-4)


def test_real_gzipped_ivectors(real_data):
    folder = real_data / "lists/arabic-dialect-ivectors"
    rows = [line.split() for path in folder.glob("*.gz") for line in gzip.decompress(path.read_bytes()).splitlines()]
    assert len(rows) == 1524
    assert vectors_of(folder, 500) == {utt.decode(): np.float32(list(map(float, row))).tolist() for utt, *row in rows}


def test_an_scp_may_rename_the_ids_of_an_archive_that_is_where_it_says(tmp_path):
    listing = scp(tmp_path / "exp/xv", list(PAIR), list(PAIR.values()), "exp/xv/v.ark")
    listing.write_text("".join(f"new-{line}\n" for line in listing.read_text().splitlines()))
    assert vectors_of(listing) == {f"new-{name}": vector for name, vector in PAIR.items()}
    (tmp_path / "exp").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="has 'u1' at byte 3, not 'new-u1'"):
        vectors_of(tmp_path / "moved/xv" / listing.name)
