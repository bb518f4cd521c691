import gzip

import pytest

from evalframe import InputError
from evalframe.engine.lists.trials import store_trials
from evalframe.engine.lists.views import listed_places, name_rows, rows_at
from evalframe.engine.work.in_memory import MemoryEngine
from evalframe.engine.work.scheduler import Direct
from evalframe.formats.lists import read_enrolment, read_manifest, read_utterances
from evalframe.formats.opening import open_trials
from evalframe.plan.keys import Key

TRIALS = [("007", "a/1.wav", True), ("007", "NA", False), ("m2", "a/1.wav", False)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="list.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def trials_of(path, where=None):
    stored = store_trials(MemoryEngine(Direct()), {None: Key(open_trials(path, scores=False), where=where)}, True)
    labels, listing = stored.sets[None].labels, stored.sets[None].listing
    tables = stored.pairs, labels, listing
    return name_rows(tables, rows_at(tables, *listed_places(listing))).select("model", "test", "label").rows()


@pytest.mark.parametrize(
    "text",
    [
        "model\ttest\tlabel\n007\ta/1.wav\ttarget\n007\tNA\tnontarget\nm2\ta/1.wav\tnontarget\n",
        "\ufeffModel,Test,Label\r\n007,a/1.wav,Target\r\n\r\n,,\r\n007,NA,NonTarget\r\nm2,a/1.wav,NONTARGET",
        "Trials for the model test;;\n\nLABEL;test;model;\n1;a/1.wav;007;\n0;NA;007;\n0;a/1.wav;m2;\n",
        'My trials\n"model", "test", "target"\n"007", "a/1.wav", TRUE\n"007", "NA", FALSE\n"m2", "a/1.wav", FALSE\n',
        "modelid   segment_id  targettype\n 007  a/1.wav\ttgt \n007 NA imp\nm2 a/1.wav imp\n",
        "model|test|label\r007|a/1.wav|1\r007|NA|-1\rm2|a/1.wav|-1\r",
        "# Kaldi\n007 a/1.wav target\n\n007\tNA  nontarget \nm2 a/1.wav nontarget",
        "1 007 a/1.wav\r\n0 007 NA\r\n0 m2 a/1.wav\r\n",
        "007\ta/1.wav\ttarget\n007\tNA\tnontarget\nm2\ta/1.wav\tnontarget\n",
        "# model test label\n007 a/1.wav 1\n007 NA 0\nm2 a/1.wav 0\n",
        "007,a/1.wav,1\n007,NA,0\nm2,a/1.wav,0\n",
        "1.0 007 a/1.wav\n0.0 007 NA\n0.0 m2 a/1.wav\n",
        "007 a/1.wav 1.0\n007 NA 0.0\nm2 a/1.wav 0.0\n",
    ],
)
def test_a_trial_list_reads_the_same_however_it_was_saved(saved, text):
    assert trials_of(saved(text)) == trials_of(saved(gzip.compress(text.encode()), "list.gz")) == TRIALS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("model\ttest\n", "no rows"),
        ("model\tprobe\tlabel\na\tb\t1\n", "line 1: no column 'test'"),
        ("title\nmodel,test,label\na,b,1\n\na,,0\n", "no test: line 5"),
        ("model,test,label\na,b,1\na,c,maybe\n", r"unknown label: line 3 \(maybe\)"),
        ("model,test,label\na,b,1\na,c\n", "unknown label: line 3"),
        ("model,test,label\na,b,1\na,c,0,4\n", "more cells than the header: line 3"),
        ("model,test,label\na,b,1\na,c,0\na,b,0\n", r"repeated trial:\s+lines 2, 4 \(a b\)"),
        ('model,test,label\na,"b,1\na,c,0\n', "unclosed quote: line 2"),
        ("1 a b\n#N/A a c\n0 a d\n", r"unknown label: line 2 \(#N/A\)"),
        ("model,test,label,Label\na,b,1,0\n", "'label' stands twice"),
        ("a b target\na c nontarget\na d", "wrong number of fields: line 3"),
        ("a,b,1\nmodel,test,label\nz,b,0\n", "line 1 could be a row"),
        ("1 5 0\n0 6 1\n", "equally well as kaldi"),
        ("model,test\nné,b\n".encode("latin-1"), "not UTF-8"),
        ("model,test\na,b\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_trial_list_is_refused_with_its_line(saved, content, message):
    with pytest.raises(InputError, match=message):
        trials_of(saved(content))


def test_ids_that_join_to_the_same_text_stay_apart(saved):
    assert len(trials_of(saved("a bc target\nab c nontarget\n"))) == 2


def test_a_side_is_part_of_the_test(saved):
    path = saved("model,test,side,label\nm,call,A,1\nm,call,2,0\nm,other:B,,0\n")
    assert [test for _, test, _ in trials_of(path)] == ["call:a", "call:b", "other:b"]


def test_where_compares_numbers_as_numbers(saved):
    path = saved("model;test;label;Duration;sex\nm;a;1;9,5;f\nm;b;0;10,5;f\nm;c;0;100;m\n")
    assert trials_of(path, "duration > 10 and sex = 'f'") == trials_of(path, "Duration = 10.5") == [("m", "b", False)]
    for where, message in [
        ("length > 1", "Its columns: model, test"),
        ("sex = 'x'", "selects no trial"),
        ("sex =", "fails"),
    ]:
        with pytest.raises(InputError, match=message):
            trials_of(path, where)


def test_enrolment_and_utterance_lists_with_and_without_headers(saved):
    expected = [("m1", "k.sph:a"), ("m1", "l.sph:b"), ("m2", "u3")]
    for text in (
        "m1 k.sph:A,l.sph:B\nm2 u3\n",
        "m1 k.sph:a l.sph:b\nm2 u3",
        "Model,Utt,Side\nm1,k.sph,A\nm1,l.sph,B\nm2,u3,\n",
    ):
        assert read_enrolment(saved(text)).select("model", "utt").rows() == expected
    for text in (
        "u1 s1\nu2 s2\n",
        "Background\nspk,utterance\ns1,u1\ns2,u2\n",
        "Background utt list\nutt speaker\nu1 s1\nu2 s2\n",
    ):
        assert read_utterances(saved(text)).select("utt", "speaker").rows() == [("u1", "s1"), ("u2", "s2")]
    for text in ("u1\nu2\n", "utt\nu1\n\nu2\n"):
        assert read_utterances(saved(text))["utt"].to_list() == ["u1", "u2"]


def test_manifests(saved):
    table = read_manifest(saved("utt;path;side;start;end\ncall;my call.sph;A;0,5;2\ncall;my call.sph;b;;\n"))
    assert table.drop("speaker").rows() == [
        ("call:a", "my call.sph", 1, 0.5, 2),
        ("call:b", "my call.sph", 2, None, None),
    ]
    assert read_manifest(saved("r1  audio/my file.wav\n")).select("utt", "path").rows() == [("r1", "audio/my file.wav")]
    for text, message in [
        ("r1 sox a.wav -t wav - |\n", "Commands are never run"),
        ("utt,path\na,1.wav\na,2.wav\n", "repeated utterance id: line 3"),
        ("utt,path,side\na,1.wav,left\n", "unknown side"),
        ("utt,path,start,end\na,1.wav,0:01,2\n", "bad start"),
        ("utt,path,start,end\na,1.wav,3,2\n", "not after its start"),
    ]:
        with pytest.raises(InputError, match=message):
            read_manifest(saved(text))


def test_a_trial_list_may_use_a_score_files_column_names_for_anything(saved):
    path = saved("model,test,label,score,dec,scored\nm,a,1,,winter,n\nm,b,0,high,summer,y\n")
    assert trials_of(path) == [("m", "a", True), ("m", "b", False)]
