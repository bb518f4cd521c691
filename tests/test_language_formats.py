"""Lists of languages, the keys made of them, and NIST's language records and tables, in and out."""

import gzip
import pickle
import re
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp

import evalframe
from evalframe import InputError
from evalframe.formats.ids import speaks
from evalframe.formats.languages import LanguageKey, read_languages
from evalframe.formats.opening import open_trials
from evalframe.formats.scores import write_scores
from evalframe.formats.tables import LINE
from evalframe.formats.trials import park_here
from tests import oracles
from tests.test_formats import SAVED

MODELS = ["id", "Welsh", "nan"]  # Indonesian and Min Nan, which look like a column's name and a number
TESTS = [
    {"u": f"seg{at}_{'ab'[at % 2]}", "l": MODELS[at % 3], "d": ("3", "10", "30")[at // 4], "c": "AB"[at % 2], "n": at}
    for at in range(12)
]
TRUTH = [(test["u"], test["l"]) for test in TESTS]
IS_TARGET = np.array([[test["l"] == model for model in MODELS] for test in TESTS])
SCORES = (np.random.default_rng(1).normal(size=IS_TARGET.shape) + 1.5 * IS_TARGET).round(4)
TRIALS = [
    test | {"m": model, "s": score, "dec": "tf"[int(score < 0.5)], "label": ("non" * (model != test["l"])) + "target"}
    for test, row in zip(TESTS, SCORES, strict=True)
    for model, score in zip(MODELS, row, strict=True)
]

UTT2LANG = "{u} {l}"
LRE05 = "# segment language dialect call channel cut duration corpus sex place other\n"
LRE05 += "{u} {l} na c{n} {c} 3 {d} CF F na na"
LRE07 = "# made up\n{u} {l} fisher c{n} {c} {d}"
LRE09 = "#segment,language,source,file,duration,channel\n{u},{l},voa,f{n},{d},{c}"
LRE17 = "segmentid\tlanguage_code\tdata_source\tspeech_duration\n{u}\t{l}\tvast\t{d}"
KEYS = {"lre05": LRE05, "lre07": LRE07, "lre09": LRE09, "lre17": LRE17, "table": "language,utt\n{l},{u}"}
RECORDS = {
    "lre05": "{m} {d} {u} {dec} {s}",
    "lre07": "general_lr {m} closed_set {u} {dec} {s}",
    "lre07 with truth": "general_lr {m} open_set {u} {dec} {s} {l}",
}


def text_of(template, rows=None):
    """All but the last line of the template are the header. With a model in it, a line is a trial."""
    *header, line = template.split("\n")
    rows = rows or (TRIALS if "{m}" in line else TESTS)
    return "".join(f"{one}\n" for one in [*header, *(line.format(**row) for row in rows)])


def matrix_of(header, scores=SCORES):
    rows = [header, *([test["u"], *row] for test, row in zip(TESTS, scores, strict=True))]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="list"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes((text_of(content) if "{" in content else content).encode())
        return path

    return save


def rows_of(file, *columns):
    return pl.concat(file.tables()).select(columns).rows()


def assert_right(run, system="one"):
    found = run.figures(system)
    expected = [36, 12, oracles.eer(SCORES[IS_TARGET], SCORES[~IS_TARGET])]
    assert [found["trials"], found["targets"], found["eer"]] == pytest.approx(expected)


def evaluate(scores, key=None, **options):
    return evalframe.eval({"one": scores}, key=key, progress=False, **options)


@pytest.mark.parametrize(
    ("language", "model", "expected"),
    [
        ("Welsh", "wELSH", True),
        ("Bokma\N{COMBINING RING ABOVE}l", "bokmål", True),
        ("english.indian", "English", True),
        ("english", "english.indian", False),
        *(("chinese.mandarin.taiwan", model, True) for model in ("mandarin", "taiwan", "chinese.mandarin")),
        ("chinese.mandarin.taiwan", "chinese.taiwan", False),
        ("spanish.noncaribbean", "caribbean", False),
        ("zh-CN", "zh", False),
        ("abc", "a.c", False),
        (None, "en", False),
        ("en", None, False),
    ],
)
def test_speaks(language, model, expected):
    assert pl.select(speaks(pl.lit(language), pl.lit(model))).item() is expected


@pytest.mark.parametrize(
    "template",
    [
        UTT2LANG,
        "{u}\t{l}",
        "# the language of each utt\n{u} {l}",
        "#utt\tlanguage\n{u}\t{l}",
        "Segment ID;Lang\n{u};{l}",
        "Language of each segment\nutt language\n{u} {l}",
        "test,class\n{u},{l}",
        "model\tutt\n{l}\t{u}",
        "id,label,dialect\n{u},x,{l}",
        "dialect,language,utt\nx,{l},{u}",
        *KEYS.values(),
    ],
)
def test_forms_of_a_list(saved, template):
    table = read_languages(saved(template))
    assert table.columns[:4] == [LINE, "utt", "language", "speaker"]
    assert table.select("utt", "language").rows() == TRUTH
    assert table[LINE][0] == template.count("\n") + 1
    assert table["speaker"].is_null().all()


WAYS = {name: change for name, change in SAVED.items() if name not in ("title", "letter case")}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("template", [UTT2LANG, *KEYS.values()], ids=["utt2lang", *KEYS])
def test_keys_saved_in_other_ways(saved, template, way):
    key = open_trials(saved(WAYS[way](text_of(template))), False, languages=template == UTT2LANG)
    assert {*rows_of(key, "model", "test", "label")} == {(one["m"], one["u"], one["label"]) for one in TRIALS}


@pytest.mark.parametrize("template", [UTT2LANG, LRE05, LRE07, LRE09])
def test_with_no_header_a_title_may_be_a_damaged_row(saved, template):
    with pytest.raises(InputError, match=r"line 1 \(Our second.*title with #"):
        read_languages(saved("Our second key\n" + template))


def test_names_with_spaces_and_ids_with_bars(saved):
    for text in ("a|1\tMin Nan\nb|2\tWu\n", "a|1,Min Nan\nb|2,Wu\n"):
        assert read_languages(saved(text)).select("utt", "language").rows() == [("a|1", "Min Nan"), ("b|2", "Wu")]
    assert read_languages(saved("a|1 cy\nb|2 wu\n"))["utt"].to_list() == ["a|1", "b|2"]


@pytest.mark.parametrize(
    ("name", "template", "speakers"),
    [("list", "{u}", False), ("list", "utt\n{u}", False), ("utt2spk", UTT2LANG, True), ("spk2utt", "{l} {u}", True)],
)
def test_lists_without_languages(saved, name, template, speakers):
    table = read_languages(saved(template, name))
    assert table.select("utt", "speaker").rows() == [(utt, own if speakers else None) for utt, own in TRUTH]
    assert table["language"].is_null().all()
    assert "label" not in open_trials(saved(template, name), False, languages=True)


def test_a_line_for_each_language(saved):
    expected = [(1, "u1", "id"), (1, "u2", "id"), (2, "u3", "cy"), (2, "u4", "cy"), (2, "u5", "cy")]
    path = saved("id u1 u2\ncy u3 u4 u5\n")
    assert read_languages(path).drop("speaker").rows() == expected
    assert open_trials(path, False, languages=True).languages == {"cy": 3, "id": 2}
    even = "id u1 u2\ncy u3 u4\n"
    assert read_languages(saved(even, "lang2utt")).drop("speaker").rows() == expected[:4]
    assert read_languages(saved(even), "lang2utt").drop("speaker").rows() == expected[:4]
    with pytest.raises(InputError, match="wrong number of fields"):
        read_languages(saved(even))


def test_a_side_joins_the_id_but_not_in_nists_keys(saved):
    for column in ("side", "channel"):
        table = read_languages(saved(f"utt,{column},language\ncall,A,cy\ncall,2,en\n"))
        assert table["utt"].to_list() == ["call:a", "call:b"]
    assert read_languages(saved(LRE05)).select("utt", "channel", "duration", "gender", "corpus", "dialect").row(1) == (
        ("seg1_b", "B", "3", "F", "CF", "na")
    )


def test_a_data_directory(saved):
    folder = saved(UTT2LANG, "data/utt2lang").parent
    (folder / "utt2spk.gz").write_bytes(gzip.compress(text_of("{u} s{n}", TESTS[::-1]).encode()))
    saved("{u} {d}.5", "data/utt2dur")
    assert read_languages(folder).row(4) == (5, "seg4_a", "Welsh", "s4", "10.5")
    assert rows_of(open_trials(folder, False), "test", "test_speaker", "duration")[0] == ("seg0_a", "s0", "3.5")
    saved("{m} {u} {label}", "data/trials")
    assert not open_trials(folder, False).of_languages
    saved(text_of(UTT2LANG, TESTS[1:]), "data/utt2lang")
    with pytest.raises(InputError, match=r"utt2spk.gz: 1 row with an utterance that utt2lang lacks: line 12"):
        read_languages(folder)


@pytest.mark.parametrize(
    ("template", "columns"),
    [
        ("{l} x {u}", ["language", "-", "test"]),
        ("utt,class\n{l},{u}", ["class", "utt"]),
        ("clip,language,gold\n{u},x,{l}", {"test": "clip", "language": "gold"}),
        ("clip,language\n{u},{l}", {"utt": "clip"}),
    ],
)
def test_columns_given_by_the_user(saved, template, columns):
    assert rows_of(open_trials(saved(template), False, columns=columns), "test", "language")[::3] == TRUTH


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ("a cy\nb en\na cy\n", None, r"repeated utterance: line 3 \(a\)"),
        ("a cy\nb\nc en\n", None, r"wrong number of fields: line 2 \(b\)"),
        ("a cy\nb Min Nan\nc en\n", None, r"wrong number of fields: line 2 "),
        ("utt language speaker\na cy s1\nb s2\n", None, "wrong number of fields: line 3"),
        ("a,cy\nb,#N/A\n", None, "spreadsheet's error for a value: line 2"),
        ("clip,language\na,cy\n", None, "line 1: no column 'utt' among: clip, language"),
        ("utt,language\n,cy\n", None, "no utt: line 2"),
        ("utt,language\n", None, "has no rows"),
        ("# nothing\n", None, "has no rows"),
        ("a cy\n", "lre17", "has no header"),
        ("a cy\n", "lre5", "Did you mean 'lre05'"),
        ("a cy\n", "lre07", "a bad duration: line 1"),
        (text_of(LRE05) + "x cy c9 A 1 30 CF F na na\n", None, "a bad duration: line 14"),
        (text_of(LRE09) + "x,cy,voa\n", None, "a bad channel: line 14"),
    ],
)
def test_faulty_lists(saved, text, format, message):
    with pytest.raises(InputError, match=message):
        read_languages(saved(text), format)


@pytest.mark.parametrize("name", KEYS)
def test_keys_are_recognized_and_bring_their_columns(saved, name):
    path = saved(KEYS[name])
    key = open_trials(path, False)
    assert key.identity() == open_trials(path, False, name.upper()).identity()
    assert (key.of_languages, key.legacy, key.lines) == (True, name < "lre17", 36)
    scores = saved("{m} {u} {s}", "scores")
    assert_right(evaluate(scores, path, by=["class"]))
    if name != "table":
        where = f"{'speech_' * (name == 'lre17')}duration = 30"
        assert evaluate(scores, path, where=where).figures("one")["trials"] == 12


@pytest.mark.parametrize(
    "template",
    [
        "{m} {u} {label}",
        "Language test trials\n{m} {u} {label}",
        "model,test,language,label\n{m},{u},{l},{label}",
        "model test\n{m} {u}",
    ],
)
def test_trial_lists_stay_trial_lists(saved, template):
    for languages in (False, True):
        file = open_trials(saved(template), False, languages=languages)
        assert not file.of_languages
        assert rows_of(file, "model", "test") == [(one["m"], one["u"]) for one in TRIALS]


def test_two_columns_are_languages_by_the_files_name_the_format_or_the_task(saved):
    assert not open_trials(saved(UTT2LANG), False).of_languages
    assert not open_trials(saved(UTT2LANG, "utt2lang"), False, "kaldi", languages=True).of_languages
    for name, options in (("utt2lang.txt", {}), ("key", {"format": "utt2lang"}), ("key", {"languages": True})):
        assert open_trials(saved(UTT2LANG, name), False, **options).languages == dict.fromkeys(MODELS, 4)


def test_a_key_against_other_models(saved):
    key = open_trials(saved("utt,language,label\na,English.Indian,x\nb,wu,x\nc,WU,x\nd,cy,x\n"), False)
    assert key.languages == {"English.Indian": 1, "cy": 1, "WU": 2}
    other = key.against(["english", "Wu", "WU"])
    assert (other.models, other.model_names(), other.lines) == (["english", "Wu"], ["Wu", "english"], 8)
    assert other.identity() != key.identity()
    trials = rows_of(other, LINE, "model", "test", "label")
    assert [trial[:3] for trial in trials if trial[3] == "target"] == [
        (2, "english", "a"),
        (3, "Wu", "b"),
        (4, "Wu", "c"),
    ]
    assert other.sample.schema == next(other.tables()).schema


def test_a_key_is_its_table_and_travels_without_it(saved):
    path = saved("".join(f"u{at} l{at % 50}\n" for at in range(5000)))
    key = LanguageKey.of(path, partial(read_languages, path), "made up")
    assert len(pickle.dumps(key)) < 5000
    blocks = [key.fetch(block) for block in key.blocks(park_here, 64 << 20)]
    assert len(blocks) == 4
    assert not any(lines for _, lines in blocks)
    assert pl.concat(rows() for rows, _ in blocks).equals(pl.concat(key.tables()))
    other = LanguageKey.of(path, lambda: read_languages(path).with_columns(pl.col("language").reverse()), "made up")
    assert other.languages == key.languages
    assert other.identity() != key.identity()


def test_limits(saved):
    lines = [f"u{at} l{at}\n" for at in range(1001)]
    key = open_trials(saved("".join(lines[1:]), "utt2lang"), False)
    with pytest.raises(InputError, match="1 to 1,000 models"):
        key.against([*key.models, "more"])
    with pytest.raises(InputError, match="1,001 languages"):
        open_trials(saved("".join(lines), "utt2lang"), False)
    with pytest.raises(InputError, match="more than 1,000 models"):
        open_trials(saved("".join(lines).replace("\n", " 0.5\n")), True).model_names()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", RECORDS)
def test_records_saved_in_other_ways(saved, name, way):
    file = open_trials(saved(WAYS[way](text_of(RECORDS[name]))), True)
    assert (file.of_languages, file.legacy, file.holds_likelihoods) == (True, True, False)
    expected = [(one["m"], one["u"], one["dec"] == "t", one["s"]) for one in TRIALS]
    assert rows_of(file, "model", "test", "decision", "score") == expected
    assert file.model_names() == sorted(MODELS)


@pytest.mark.parametrize("name", RECORDS)
def test_records_match_a_key_in_any_case(saved, name):
    assert_right(evaluate(saved(text_of(RECORDS[name]).upper(), "scores"), saved(UTT2LANG, "utt2lang")))


def test_records_with_the_true_language_are_a_key(saved):
    path = saved(RECORDS["lre07 with truth"] + ".north")
    assert_right(evaluate(path, where="set = 'open_set'", by=["task"]))
    assert_right(evaluate(path, system_by="task", key=saved(UTT2LANG, "utt2lang")), "one:general_lr")
    for format in (None, "lre07"):
        assert_right(evaluate(saved("{m} {u} {s}", "scores"), path, key_format=format))


@pytest.mark.parametrize(
    ("template", "format"),
    [
        ("F 30 t {u} {s}", "alize"),
        ("M {d} 1 {u} 0 3 {s}", "alize"),
        ("{m} {d} {l} 1 {s}", "bob"),
        ("{m} {d} {n} {dec} {s}", "lre05"),
        ("{d} {d} {u} 1 {s}", "lre05"),
    ],
)
def test_records_are_told_from_other_formats(saved, template, format):
    assert open_trials(saved(text_of(template, TRIALS)), True).description.startswith(format)


@pytest.mark.parametrize(
    ("first", "options", "of_languages"),
    [
        ("segmentid", {}, True),
        ("utt", {}, False),
        ("clip", {"format": "lre22"}, True),
        ("id", {"languages": True}, False),
    ],
)
@pytest.mark.parametrize("models", [["cy", "en"], MODELS, ["1", "2", "3", "4", "5"]])
def test_tables_of_likelihoods(saved, models, first, options, of_languages):
    if first == "clip":
        models = [f"l{model}" for model in models]
    scores = np.tile(SCORES, 2)[:, : len(models)]
    scores[-1, 0] = -np.inf
    file = open_trials(saved(matrix_of([first, *models], scores)), True, **options)
    assert (file.holds_likelihoods, file.of_languages, file.model_names()) == (True, of_languages, sorted(models))
    assert rows_of(file, "model", "test", "score") == [
        (model, test["u"], scores[row, at]) for at, model in enumerate(models) for row, test in enumerate(TESTS)
    ]


@pytest.mark.parametrize("template", ["segmentid modelid LLR\n{u} {d} {s}", "Test set results\n{m} {n} {s}"])
def test_other_scores_are_no_matrix(saved, template):
    assert not open_trials(saved(text_of(template, TRIALS)), True, languages=True).holds_likelihoods


@pytest.fixture
def run(saved):
    def of_scores_as_they_stand(key, scores=SCORES):
        return evaluate(saved(matrix_of(["segmentid", *MODELS], scores), "scores"), saved(key), likelihoods=False)

    return of_scores_as_they_stand


@pytest.mark.parametrize("format", ["lre05", "lre07", "lre17", "matrix"])
def test_exports_read_back(run, tmp_path, format):
    path = evalframe.export(run(LRE07), system="one", format=format, out=tmp_path / "out", threshold=0.5)
    if format in RECORDS:
        assert sorted(path.read_text().splitlines()) == sorted(text_of(RECORDS[format]).splitlines())
    else:
        assert path.read_text() == matrix_of(["segmentid", *sorted(MODELS)], SCORES[:, np.argsort(MODELS)])
    assert open_trials(path, True).of_languages
    assert_right(evaluate(path, tmp_path / "list", likelihoods=False))


def test_the_conditions_of_records(run, tmp_path):
    def first_line(key, format, condition=None):
        path = evalframe.export(run(key), system="one", format=format, out=tmp_path / "out", test_condition=condition)
        return re.sub(r"Welsh|id|nan", "?", path.read_text().partition(" seg")[0])

    assert first_line(LRE07, "lre05", "45") == "? 45"
    assert first_line(LRE07, "lre07", "open_set") == "general_lr ? open_set"
    assert first_line("utt,language,task,set\n{u},{l},english_dr,open_set", "lre07") == "english_dr ? open_set"
    for format, condition in (("lre05", None), ("lre05", "long"), ("lre07", "30")):
        with pytest.raises(InputError, match="--test-condition"):
            first_line(KEYS["table"], format, condition)


def test_a_matrix_gathers_its_rows_and_needs_every_trial(tmp_path):
    trials = pl.DataFrame(TRIALS).select(pl.col("u").alias("#name"), model="m", test="u", score="s").sort("model")
    write_scores(trials.iter_slices(7), "matrix", tmp_path / "out")
    found = rows_of(open_trials(tmp_path / "out", True), "model", "test", "score")
    assert sorted(found) == sorted(trials.select("model", "test", "score").rows())
    with pytest.raises(InputError, match="lacks 1 trial, such as Welsh seg0_a"):
        write_scores([trials[1:]], "lre17", tmp_path / "out")


def ratios_of(likelihoods):
    others = [logsumexp(np.delete(likelihoods, at, axis=1), axis=1) for at in range(likelihoods.shape[1])]
    return likelihoods - np.array(others).T + np.log(len(others) - 1)


@pytest.mark.parametrize("scale", [1, 1000])
def test_ratios_leave_as_likelihoods_that_give_them_back(run, tmp_path, caplog, scale):
    def exported(ratios):
        finished = run(LRE17, ratios)
        finished.figures("one")["ratios"] = True
        caplog.clear()
        path = evalframe.export(finished, system="one", format="lre17", out=tmp_path / "out")
        return pl.read_csv(path, separator="\t").select(MODELS).to_numpy()

    ratios = ratios_of(scale * SCORES)
    np.testing.assert_allclose(ratios_of(exported(ratios)), ratios, rtol=1e-9, atol=1e-9)
    assert not caplog.text
    exported(scale * SCORES)
    assert "will score differently" in caplog.text


def test_fusing_into_a_table(saved, tmp_path):
    paths = [saved(matrix_of(["segmentid", *MODELS]), name) for name in "ab"]
    evalframe.fuse(paths, out=tmp_path / "out", out_format="lre17", likelihoods=False, progress=False)
    assert_right(evaluate(tmp_path / "out", saved(LRE17), likelihoods=False))


def test_a_small_eval_loads_no_heavy_library(saved):
    scores, key = saved(RECORDS["lre05"]), saved(UTT2LANG, "data/utt2lang").parent
    code = f"import sys, evalframe; evalframe.eval({str(scores)!r}, key={str(key)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"dask", "zarr", "scipy", "soundfile", "soxr"} & set(loaded)
