"""Lists and tables of a language task that spell things in their own ways, or hold less than usual."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import evalframe
from evalframe import InputError
from evalframe.api.simulation import simulate_corpus
from tests.languages import (
    QUIET,
    LanguageProtocol,
    as_table,
    as_trials,
    assert_scores,
    ratios,
    saved,
    scores_of,
    simulate_scores,
)

COSINE = {"model": "cosine"}
SCORES, KEY = simulate_scores([9, 12, 7, 10])


@pytest.fixture
def protocol(tmp_path):
    return LanguageProtocol(tmp_path)


def warnings_of(protocol, system, **lists):
    return "\n".join(evalframe.check(protocol.experiment({"a": system}, lists)).warnings)


@pytest.mark.parametrize(("spelling", "ids"), [(str.upper, "loose"), ("{}:a".format, "exact")])
def test_another_spelling_of_a_recording_does_not_leak_into_its_fold(protocol, spelling, ids):
    systems, folds = {"lda": COSINE | {"transforms": ["lda"]}, "svc": {}}, {"trials": None, "folds": 3}
    background = protocol.enroll[["language"]].rename(spelling)
    plain, respelled = (
        protocol.run(systems, "plain", **folds),
        protocol.run(systems, background=background, ids=ids, **folds),
    )
    for name in systems:
        assert_scores(respelled, name, scores_of(plain, name), atol=5e-3)


def test_tests_under_another_spelling_in_the_background_get_a_warning(protocol):
    background = protocol.key[["language"]].rename(str.upper)
    assert "evaluation utterances" in warnings_of(protocol, {}, background=background, ids="loose")


def test_other_names_of_the_enrolled_languages_get_a_warning(protocol):
    others = protocol.spoken("b", dict.fromkeys(["ar", "de", "es", "fr"], 2))
    assert not warnings_of(protocol, {"norm": "zt"}, background=others, cohort=others)
    renamed = others.replace({"de": "deu"})
    assert "has the languages deu, and not de" in warnings_of(protocol, {}, background=renamed)
    assert "has the languages deu, and not de" in warnings_of(protocol, COSINE | {"norm": "z"}, cohort=renamed)
    assert "none of the enrolled ones: deu" in warnings_of(protocol, COSINE | {"norm": "t"}, cohort=renamed)


def test_a_model_column_that_is_not_the_language_is_refused(protocol):
    with pytest.raises(InputError, match="not its language"):
        protocol.run({"a": COSINE}, enroll=protocol.enroll.assign(model=protocol.enroll.speaker))


def test_sets_that_spell_a_language_in_two_ways_are_refused(protocol, tmp_path):
    trials = as_trials(protocol.cosines(protocol.key), protocol.key).replace({"de": "DE"})
    with pytest.raises(InputError, match="several ways: DE, de"):
        protocol.run({"a": COSINE}, more={"sets": {"dev": {"trials": saved(tmp_path / "dev", trials)}}})


def test_tests_of_no_known_language_are_scored_and_take_theirs_from_metadata(protocol):
    unlabelled = protocol.run({"a": COSINE}, trials=protocol.key[[]])
    assert unlabelled.figures("a")["targets"] is None
    assert_scores(unlabelled, "a", protocol.cosines(protocol.key), atol=1e-6)
    labelled = protocol.run({"a": COSINE}, trials=protocol.key[[]], meta=protocol.key[["language"]])
    assert labelled.figures("a")["cavg"] == protocol.run({"a": COSINE}).figures("a")["cavg"]


def test_a_language_that_is_dropped_whole_is_named(protocol):
    protocol.vectors |= dict.fromkeys(protocol.enroll.index[protocol.enroll.language == "es"], np.zeros(10))
    run = protocol.run({"a": COSINE}, more={"drop_unusable": True})
    assert any("now out of set: es" in text for text in run.results["warnings"])


def test_the_folders_of_languages_are_not_taken_for_speakers(tmp_path):
    simulate_corpus(tmp_path / "audio", speakers=3, sessions=1, files=4, seconds=1)
    files = sorted(path.relative_to(tmp_path / "audio") for path in (tmp_path / "audio").rglob("*.wav"))
    enroll = pd.DataFrame(
        [(path.with_suffix(""), f"in-{path.parts[0]}") for path in files], columns=["utt", "language"]
    )
    lists = {"audio": tmp_path / "audio", "enroll": saved(tmp_path / "enroll", enroll), "folds": 2}
    (warning,) = evalframe.check({"protocol": lists, "systems": {"a": {}}}).warnings
    assert "No speaker is known for 12 utterances" in warning


def test_a_table_of_probabilities_is_not_taken_for_log_likelihoods(tmp_path):
    posteriors = pd.DataFrame(softmax(SCORES, axis=1), SCORES.index, SCORES.columns)
    key = saved(tmp_path / "key", KEY)
    with pytest.raises(InputError, match="write their logarithms"):
        evalframe.eval(as_table(tmp_path / "s", posteriors), key=key, **QUIET)
    tables = {"logs": as_table(tmp_path / "logs", np.log(posteriors)), "own": as_table(tmp_path / "own", SCORES)}
    run = evalframe.eval(tables, key=key, **QUIET)
    assert_scores(run, "logs", scores_of(run, "own"))


def test_a_table_and_a_trial_list_are_of_speakers_unless_the_task_is_given(tmp_path):
    files = {"scores": as_table(tmp_path / "s", SCORES), "key": saved(tmp_path / "key", as_trials(SCORES, KEY))}
    assert_scores(run := evalframe.eval(**files, **QUIET), "s", SCORES)
    assert "--task language" in run.results["warnings"][0]
    assert evalframe.eval(**files, format="lre17", **QUIET).figures("s")["ratios"]
    assert evalframe.eval(**files, task="language", **QUIET).figures("s")["ratios"]


@pytest.mark.parametrize("names", [["en", "en.us", "de", "fr"], ["Ab", "ab", "c", "d"]])
def test_classes_of_speakers_match_exactly(tmp_path, names):
    renamed = dict(zip(SCORES, names, strict=True))
    KEY.language.replace(renamed).to_csv(tmp_path / "utt2lang", sep=" ", header=False)
    scores = saved(tmp_path / "s", as_trials(SCORES.rename(columns=renamed)))
    entry = evalframe.eval(scores, key=tmp_path / "utt2lang", task="speaker", **QUIET).figures("s")
    assert (entry["trials"], entry["targets"], entry["cavg"]) == (SCORES.size, len(KEY), None)


def test_the_training_key_tells_a_fusion_its_task(tmp_path):
    scores = saved(tmp_path / "s", as_trials(SCORES))
    run = evalframe.fuse(scores, train=scores, train_key=saved(tmp_path / "key", KEY), out=tmp_path / "out")
    assert list(run.figures("fused", "eval")["learned"][0]["offsets"]) == list(SCORES)


@pytest.mark.parametrize(
    "written",
    [lambda scores: ratios(scores).round(1), lambda scores: 100 * np.exp(scores.sub(logsumexp(scores, 1), 0))],
)
def test_rounded_ratios_and_per_cents_are_not_taken_for_log_likelihoods(tmp_path, written):
    with pytest.raises(InputError, match="--ratios"):
        evalframe.eval(as_table(tmp_path / "s", written(SCORES)), key=saved(tmp_path / "key", KEY), **QUIET)


@pytest.mark.parametrize("seed", range(8))
def test_calibration_on_separable_tests_ends_with_a_warning(tmp_path, seed):
    is_own = KEY.language.to_numpy()[:, None] == list(SCORES)
    scores = as_table(tmp_path / "s", 0 * SCORES + np.random.default_rng(seed).normal(7 * is_own))
    run = evalframe.fuse(scores, key=saved(tmp_path / "key", KEY), folds=3, out=tmp_path / "out")
    assert any("separated without error" in text for text in run.results["warnings"])


def lre05_key(path, rows):
    path.write_text("".join(f"{utt} {language} {dialect} c1 A 1 30 OHSU F na na\n" for utt, language, dialect in rows))
    return path


def test_the_dialects_of_an_lre05_key_are_targets_of_dotted_models(tmp_path):
    rows = [(f"u{at}", "English", ("Indian", "American", "na")[at % 3]) for at in range(12)]
    records = [
        f"English.{model} 30 {utt} {'t 1' if model == dialect else 'f -1'}.5\n"
        for utt, _, dialect in rows
        for model in ("Indian", "American")
    ]
    (tmp_path / "s").write_text("".join(records))
    entry = evalframe.eval(tmp_path / "s", key=lre05_key(tmp_path / "key", rows), **QUIET).figures("s")
    assert [entry[name] for name in ("targets", "accuracy", "cavg", "cavg_form")] == [8, 1, 0, "lre07-closed"]


def test_the_ids_of_an_lre_find_their_files_in_any_folder(protocol):
    expected = protocol.cosines(protocol.key)
    protocol.vectors = {f"test/30/{utt}": vector for utt, vector in protocol.vectors.items()}
    run = protocol.run({"a": COSINE}, trials=protocol.key.rename("{}.sph".format))
    assert_scores(run, "a", expected.rename("{}.sph".format), atol=1e-6)
    protocol.vectors[f"test/10/{protocol.key.index[0]}"] = np.ones(10)
    with pytest.raises(InputError, match="1 id not in"):
        protocol.run({"a": COSINE})


@pytest.mark.parametrize("asked", [{"durations": [10]}, {"where": "seconds < 9.5"}, {"where": "seconds <= limit"}])
def test_seconds_with_a_word_among_them_are_never_ordered_as_text(tmp_path, asked):
    key = KEY.assign(seconds=["n/a", *KEY.seconds[1:]], limit=10)
    with pytest.raises(InputError, match="holds 'n/a'"):
        evalframe.eval(as_table(tmp_path / "s", SCORES), key=saved(tmp_path / "key", key), **asked, **QUIET)
