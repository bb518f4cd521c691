import gzip

import numpy as np
import pytest

from evalframe.errors import InputError
from evalframe.formats.transcripts import read_transcripts
from evalframe.frontend.tokens import SILENCE, Transcripts, symbol_of
from evalframe.settings import validate


@pytest.fixture
def read(tmp_path):
    def read(*texts, format=None):
        paths = [tmp_path / f"file{at}" for at in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        table = read_transcripts(paths, format)
        assert table.columns == ["utt", "text"] and table["utt"].is_unique().all()
        return dict(table.iter_rows())

    return read


def symbols(text, **settings):
    frames = Transcripts(path="unread", **settings).tokens(text)
    assert frames.dtype == np.int64 and not frames[:, 0].any()
    return frames[:, 1].tolist()


def test_symbols_never_change():
    assert symbol_of("a") == int.from_bytes(bytes.fromhex("40f89e395b66422f"), "little")  # printf a | b2sum -l 64


def test_silences_become_one_and_other_repeats_stay():
    a, capital = symbol_of("a"), symbol_of("A")
    assert symbols("SIL sp a a <eps> sil_S +NSN+ A pau") == [SILENCE, a, a, SILENCE, capital, SILENCE]
    assert symbols("") == symbols("  ") == [SILENCE]
    assert symbols("1 2 sil a", silence=["1", "2", "A"]) == [SILENCE, symbol_of("sil"), SILENCE]
    assert symbols("sil sil", silence=[]) == [symbol_of("sil")] * 2
    with pytest.raises(InputError, match="a list of single labels"):
        validate(Transcripts, {"path": "unread", "silence": "sil sp"})


def test_word_positions_are_stripped_only_if_asked():
    assert symbols("a_B a_I t_S_E a_S _S a_s", strip_positions=True) == symbols("a a t_S a _S a_s")
    assert symbols("t_S") != symbols("t")


def test_identity_has_the_settings_and_nothing_of_the_files():
    plain = Transcripts(path="absent").identity()
    assert plain == Transcripts(path=["other", "files"], format="ctm").identity()
    assert plain != Transcripts(path="absent", silence="sil").identity()
    assert plain != Transcripts(path="absent", strip_positions=True).identity()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_kaldi_text_as_people_save_it(read, pack):
    text = '\ufeffu1  a\tb "c \r\n\r\n  u2\r\n\ufeffu3:A ʃ\xa0# 7\r\n'
    assert read(pack(text.encode())) == {"u1": 'a b "c', "u2": "", "u3:a": "ʃ # 7"}


@pytest.mark.parametrize("mark", ".,")
def test_ctm_is_ordered_by_time(read, mark):
    text = ";; made by hand\nu 1 10.0 0.5 3\nv A 0 1 x 0.9\nu 1 9.5 0.5 2 1.00\n\nu\t1\t0\t9.5\t1\nu 1 9.5 0 z\n"
    assert read(text.replace(".", mark)) == {"u": "1 z 2 3", "v": "x"}


def test_channels_become_sides(read):
    first, second = "r 1 0.0 1 a\nmono 1 0.0 1 m\nq A 0.0 1 c\nq B 0.0 1 d\n", "r 2 0.0 1 b\nhalf B 0.0 1 h\n"
    assert read(first, second) == {"r:a": "a", "r:b": "b", "q:a": "c", "q:b": "d", "mono": "m", "half:b": "h"}
    assert read("mono 0 0.0 1 m\n", "u a b\n") == {"mono": "m", "u": "a b"}


def test_whole_numbers_need_a_format_only_if_both_fit(read):
    assert read("u 1 2 3 4\nv 1 2 3 4 5 6\n") == {"u": "1 2 3 4", "v": "1 2 3 4 5 6"}
    both = "u 1 0 3 4\nv 1 0 3 5 1\n"
    with pytest.raises(InputError, match="could be Kaldi text or CTM"):
        read(both)
    assert read(both, format="text") == {"u": "1 0 3 4", "v": "1 0 3 5 1"}
    assert read(both, format="ctm") == {"u": "4", "v": "5"}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["u a\n\nu a\n"], r"file0, line 3: the id 'u' is repeated from \S+file0, line 1"),
        (["u a\n", "v 1 0.0 1 a\nu 1 0.0 1 a\n"], r"file1, line 2: the id 'u' is repeated from \S+file0, line 1"),
        (["u 1 0.0 1 a\n", "u 1 1.0 1 a\n"], "file1, line 1: the id 'u' is repeated"),
        (["u 1 0.0 1 a\nu 1 1.0 1 b\nu 1 0.0 1 a\n"], "a repeated id and start: line 3"),
        (["u 1 0.0 1 a\nu 1 1.0 1\n"], "a wrong number of fields: line 2"),
        (["u 0.0 0.5 a\n"], "a wrong number of fields: line 1"),
        (["u 1 0.0 1 a\nu 1 nan 1 b\nu 1 2.0 -1 c\nu 1 * * d\n"], "3 rows with bad times"),
        (["u 0 0.0 1 a\nu 1 0.0 1 b\n"], "an unknown channel: line 1"),
        ([";; nothing\n"], "has no rows"),
        ([b"u \xe9\n"], "not UTF-8"),
    ],
)
def test_faults_are_named(read, texts, message):
    with pytest.raises(InputError, match=message):
        read(*texts)
