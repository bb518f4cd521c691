"""The analysis of scripted answers: its tables, conditions and intervals."""

import json
import re

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from evalframe import InputError, analyze_answers
from evalframe.listening.intervals import accuracy_interval
from tests.protocols import command

TABLE = """listener,model,test,answer,label,room
one,m1,t1,same,target,hall
one,m1,t2,same,nontarget,hall
one,m2,t3,different,nontarget,car
two,m1,t1,different,target,hall
two,m1,t2,different,nontarget,hall
two,m2,t4,same,target,car
"""


@pytest.fixture
def write(tmp_path):
    def written(text, name="answers.csv"):
        (tmp_path / name).write_text(text, newline="")
        return tmp_path / name

    return written


def cells(results):
    return {
        (label, one["value"].lower()): (one[label]["correct"], one[label]["answers"])
        for one in results["conditions"]
        for label in ("target", "nontarget")
        if one[label]
    }


def test_scripted_answers_rebuild_the_table_of_the_secret_of_hard_trials(write):
    """Its 4,283 pairs had 4,316 answers, and its percentages are possible as means over pairs."""
    # Pairs, those always answered rightly, the outcomes of those with mixed answers, and the published percentage.
    published = {
        ("nontarget", "same scene"): (1005, 574, ["10"], "57.16"),
        ("nontarget", "different scene"): (1244, 818, ["10", "110"], "65.85"),
        ("target", "same scene"): (656, 381, ["10", "110"], "58.26"),
        ("target", "different scene"): (1378, 729, ["10"], "52.94"),
    }
    answers, key, scenes = ["listener\tmodel\ttest\tanswer"], [], ["utt\tscene"]
    for (label, scene), (pairs, right, mixed, _) in published.items():
        twice = 25 * (pairs == 1378)
        for outcomes in [*mixed, *["11"] * twice, *"1" * (right - twice), *"0" * (pairs - right - len(mixed))]:
            model, test = f"e{len(key)}", f"t{len(key)}"
            key.append(f"{model} {test} {label}")
            scenes += [f"{model}\tinterview", f"{test}\t{'interview' if scene == 'same scene' else 'singing'}"]
            for outcome in outcomes:
                answer = "same" if (outcome == "1") == (label == "target") else "different"
                answers.append(f"script {len(answers) % 20}\t{model}\t{test}\t{answer}")
    files = [write("\n".join(lines), name) for name, lines in (("a.tsv", answers), ("key", key), ("m.tsv", scenes))]
    done = command("listen", "--analyze", files[0], "--key", files[1], "--meta", files[2], "--same", "scene")
    assert (done.stderr, done.stdout.splitlines()[0]) == ("", "4,316 answers to 4,283 pairs, by 20 listeners")
    for (label, scene), (pairs, *_, percent) in published.items():
        assert re.search(rf"^{label}, {scene} +\S+ +{pairs:,} .* {percent}$", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(("right", "total"), [(0, 1), (1, 1), (1, 2), (0, 12), (12, 12), (7, 12), (574, 1005)])
def test_independent_answers_get_the_exact_binomial_interval(right, total):
    correct, each, one = np.arange(total) < right, np.arange(total), np.zeros(total, int)
    for listeners, pairs in ((one, each), (each, one), (each, each)):
        exact = list(binomtest(right, total).proportion_ci())
        assert accuracy_interval(correct, listeners, pairs) == pytest.approx(exact)


@pytest.mark.parametrize("right", [0, 28, 40])
def test_copies_of_the_same_answers_do_not_narrow_the_interval(right):
    listeners, pairs = np.divmod(np.arange(400), 40)
    of_one = list(binomtest(right, 40).proportion_ci())
    assert accuracy_interval(pairs < right, listeners, pairs) == pytest.approx(of_one, abs=0.01)


@pytest.mark.parametrize(
    ("listeners", "pairs", "share", "of_listeners", "of_pairs"),
    [(2, 100, 1, 0.5, 1), (5, 40, 1, 1, 0.3), (30, 20, 1, 0.3, 2), (20, 500, 0.08, 0.5, 1)],
)
def test_intervals_cover_where_binomial_ones_do_not(listeners, pairs, share, of_listeners, of_pairs):
    random, covered = np.random.default_rng(0), []
    truth = expit(random.normal(0.5, np.hypot(of_listeners, of_pairs), 10**6)).mean()
    for _ in range(400):
        who, what = np.nonzero(random.random((listeners, pairs)) < share)
        ease = random.normal(0.5, of_listeners, listeners)[who] + random.normal(0, of_pairs, pairs)[what]
        correct = random.random(len(who)) < expit(ease)
        both = accuracy_interval(correct, who, what), accuracy_interval(correct, 0 * who, np.arange(len(who)))
        covered.append([low <= truth <= high for low, high in both])
    ours, binomial = np.mean(covered, axis=0)
    assert 0.93 <= ours <= 0.995
    assert binomial < 0.85


@pytest.mark.parametrize(
    "change",
    [
        str,
        str.upper,
        lambda text: "Round 2\r\n\r\n" + text.replace(",", ";").replace("\n", "\r\n;;;;;\r\n"),
        lambda text: text.replace("same", "Same speaker").replace("different", "D").replace("answer", "Response"),
        lambda text: text.replace("same", "1").replace("different", "0").replace("listener", "Participant ID"),
        lambda text: text.replace("nontarget", "different").replace("target", "same").replace(",", "\t"),
        lambda text: text.replace("two", "Two", 1).replace("hall", "HALL", 1) + "two,m2,t3,,nontarget,car\n",
    ],
)
def test_tables_of_scripted_answers_as_people_save_them(write, change):
    results = analyze_answers(write(change(TABLE)), by="Room").results
    assert cells(results) == {
        ("target", "car"): (1, 1),
        ("nontarget", "car"): (1, 1),
        ("target", "hall"): (1, 2),
        ("nontarget", "hall"): (1, 2),
    }
    assert [(one["listener"].lower(), one["all"]["correct"]) for one in results["listeners"]] == [
        ("one", 2),
        ("two", 2),
    ]


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("t3,different", "t3,unsure", {}, r"unknown answer: line 4 \(unsure\)"),
        ("two,m2", ",m2", {}, "no listener: line 7"),
        ("t4,same,target", "t4,same,", {}, r"no label: line 7 \(m2 t4\)"),
        ("t4,same,target", "t4,same,maybe", {}, "unknown label: line 7"),
        ("t1,same,target", "t1,same,nontarget", {}, "both labels: line 2"),
        ("answer", "said", {}, "--columns answer=NAME"),
        ("model", "first", {}, "--columns model=NAME"),
        ("label", "kind", {}, "--key"),
        (TABLE.splitlines()[0], "", {}, "line 2 .* is no header"),
        ("", "", {"columns": "listener=who"}, "no column 'listener'"),
        ("", "", {"by": "rom"}, "Did you mean 'room'"),
        ("", "", {"same": "room"}, "as it stands, give --by"),
        ("", "", {"where": "room = 'cave'"}, "selects no trial"),
    ],
)
def test_bad_tables_of_scripted_answers(write, old, new, options, message):
    with pytest.raises(InputError, match=message):
        analyze_answers(write(TABLE.replace(old, new)), **options)


def test_ids_that_differ_only_in_case_stay_apart_with_a_warning(write):
    results = analyze_answers(write(TABLE.replace("t1", "T1", 1))).results
    assert results["overall"]["all"]["pairs"] == 5
    assert "m1 T1, m1 t1" in results["warnings"][0]


def test_a_key_replaces_labels_and_columns_and_says_so(write):
    key = write("model test label room\nM1 T1 nontarget attic\nM1 T2 nontarget attic\nM2 T3 nontarget cave\n", "key")
    with pytest.raises(InputError, match="--ids loose"):
        analyze_answers(write(TABLE), key=key)
    results = analyze_answers(write(TABLE), key=key, ids="loose", by="room").results
    assert cells(results) == {("nontarget", "attic"): (2, 4), ("nontarget", "cave"): (1, 1)}
    assert re.search("Left out 1 answer .* m2 t4.*contradicts the label of 2 answers", " ".join(results["warnings"]))


def test_a_model_has_the_session_of_its_enrolment(write):
    meta = write("utt,session\ne1,a\ne2,a\ne3,b\nt1,A\nt2,b\nt3,b\nt4,b\n", "meta.csv")
    options = {"same": "session", "meta": meta, "enroll": write("m1 e1 e2\nm2 e2 e3\n", "enroll")}
    results = analyze_answers(write(TABLE), **options).results
    assert results["conditions"][-1]["value"] == "unknown session"
    assert "the model's recordings differ" in results["warnings"][0]
    results = analyze_answers(write(TABLE), where="model_session is not null", **options).results
    assert cells(results) == {("target", "same session"): (1, 2), ("nontarget", "different session"): (1, 2)}


def test_the_command_takes_each_option_in_its_own_mode(write):
    table = write(TABLE.replace("answer", "said").replace("listener", "round"))
    done = command("listen", "--analyze", table, "--columns", "answer=said", "--by", "room,round", "--json")
    assert cells(json.loads(done.stdout))[("target", "hall, two")] == (0, 1)
    assert "names no listeners" in done.stderr
    for arguments, message in (([table, "--json"], "--json applies only to --analyze"), ([], "Give either")):
        done = command("listen", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True)


def test_marks_for_no_value_are_neither_the_same_nor_different(write):
    scenes = [("#N/A", "#N/A"), ("NA", "bar"), ("1", "1.0"), ("Bar", "bar"), ("bar", "car")]
    rows = [f"m{at},t,same,target,{model},{test}" for at, (model, test) in enumerate(scenes)]
    table = write("\n".join(["model,test,answer,label,model_scene,test_scene", *rows]))
    results = analyze_answers(table, same="scene", by="scene").results
    found = {one["value"]: one["all"]["answers"] for one in results["conditions"]}
    assert [found[f"{word} scene"] for word in ("same", "different", "unknown")] == [2, 1, 2]
    assert found["Bar"] == found["bar/car"] == 1


def test_a_side_that_is_given_anew_renews_the_joint_value_and_leaves_the_other_side(write):
    table = write("model,test,answer,label,model_scene,test_scene,scene\nm,t,same,target,bar,bar,bar\n")
    results = analyze_answers(table, by="scene", meta=write("utt,scene\nt,car\n", "meta.csv")).results
    assert results["conditions"][0]["value"] == "bar/car"
    assert "no model_scene for 1 answer" in results["warnings"][0]
    key = write("model,test,label,model_scene,test_scene\nm,t,target,lab,lab\n", "key.csv")
    assert analyze_answers(table, by="scene", key=key).results["conditions"][0]["value"] == "lab"
