"""Languages trained on vectors, alone and in folds, against scikit-learn and brute force."""

import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVC, SVR

import evalframe
from evalframe import InputError
from tests.languages import (
    QUIET,
    LanguageProtocol,
    as_trials,
    assert_figures,
    assert_scores,
    ratios,
    saved,
    scores_of,
    t_normed,
)

LINEAR = {"kind": "svc", "C": 0.1, "tolerance": 1e-6}
COSINE = {"model": "cosine"}
CLOSE = {"atol": 5e-4, "rtol": 1e-4}
FOLDS = {"trials": None, "folds": 3}


@pytest.fixture
def protocol(tmp_path):
    return LanguageProtocol(tmp_path)


def lda_ratios(vectors, languages, tests, balance=True):
    """With flat priors scikit-learn weighs the classes' covariances alike. Otherwise the priors are taken out."""
    count = languages.nunique()
    fitted = LinearDiscriminantAnalysis("lsqr", priors=[1 / count] * count if balance else None).fit(vectors, languages)
    return ratios(pd.DataFrame(fitted.decision_function(tests) - np.log(fitted.priors_), columns=fitted.classes_))


def test_each_language_has_an_svm_against_the_others(protocol):
    machines = {
        "svc": (LINEAR, None),
        "rbf": (LINEAR | {"kernel": "rbf", "C": 3}, SVC(C=3, gamma="auto", tol=1e-7)),
        "svr": (LINEAR | {"kind": "epsilon-svr"}, SVR(kernel="linear", C=0.1, epsilon=0.1, tol=1e-7)),
    }
    run = protocol.run({name: {"model": model} for name, (model, _) in machines.items()})
    for name, (_, machine) in machines.items():
        assert_scores(run, name, expected := protocol.one_against_rest(protocol.key, machine=machine), **CLOSE)
        assert_figures(run.figures(name), expected, protocol.key)
    assert not run.results["warnings"]


@pytest.mark.parametrize("shared", [0, 30, 1000])
def test_a_background_gives_negatives_but_for_the_models_own_language(protocol, shared):
    background = pd.concat([protocol.spoken("b", {"ar": 4, "de": 3, "hu": 6}), protocol.enroll[:shared]])
    run = protocol.run({"a": {"model": LINEAR}}, background=background.assign(language=background.language.str.upper()))
    assert_scores(run, "a", protocol.one_against_rest(protocol.key, background=background), **CLOSE)


def test_a_models_own_utterances_are_no_negatives_even_if_their_language_is_not_given(protocol):
    background = pd.concat([protocol.spoken("b", {"hu": 6}), protocol.enroll[:30]])
    run = protocol.run({"a": {"model": LINEAR}}, background=background[["speaker"]])
    assert_scores(run, "a", protocol.one_against_rest(protocol.key, background=background), **CLOSE)


def test_targets_are_reduced_and_negatives_stay_whole(protocol):
    def clusters(own):
        return np.array([own[own[:, 0] > 0].mean(axis=0), own[own[:, 0] < 0].mean(axis=0)])

    for at, utt in enumerate(protocol.enroll.index):
        protocol.vectors[utt][0] += 12 * (-1) ** at
    model = LINEAR | {"kernel": "rbf", "C": 3}
    targets = {"mean": {"targets": "mean"}, "two": {"targets": "codebook", "codebook_size": 2}}
    run = protocol.run({name: {"model": model | one} for name, one in targets.items()})
    for name, reduced in (("mean", lambda own: own.mean(axis=0, keepdims=True)), ("two", clusters)):
        expected = protocol.one_against_rest(protocol.key, machine=SVC(C=3, gamma="auto", tol=1e-7), reduced=reduced)
        assert_scores(run, name, expected, atol=1e-5)


@pytest.mark.parametrize("further", [{}, {"hu": 3, "it": 2}])
def test_t_z_and_zt_norm_match_brute_force(protocol, further):
    cohort = protocol.spoken("c", {"ar": 3, "de": 4, "fr": 2} | further)
    run = protocol.run({norm: COSINE | {"norm": norm} for norm in ("t", "z", "zt")}, cohort=cohort)
    models, names = pd.concat([protocol.enroll, cohort[cohort.language.isin(further)]]), ["ar", "de", "es", "fr"]
    assert_scores(run, "t", t_normed(protocol.cosines(protocol.key, models))[names], **CLOSE)
    assert_scores(run, "z", protocol.z_normed(protocol.key, cohort), **CLOSE)
    assert_scores(run, "zt", t_normed(protocol.z_normed(protocol.key, cohort, models))[names], **CLOSE)


def test_t_norm_takes_the_other_svms_and_keeps_the_order_within_a_test(protocol):
    run = protocol.run({"raw": {"model": LINEAR}, "t": {"model": LINEAR, "norm": "t"}})
    assert_scores(run, "t", t_normed(scores_of(run, "raw")), **CLOSE)
    assert run.figures("t")["confusion"] == run.figures("raw")["confusion"]


def test_further_cohort_languages_are_trained_like_the_enrolled(protocol):
    cohort = protocol.spoken("c", {"hu": 4, "it": 3})
    run = protocol.run({"a": {"model": LINEAR, "norm": "t"}}, t_cohort=cohort)
    scores = protocol.one_against_rest(protocol.key, pd.concat([protocol.enroll, cohort]), protocol.enroll)
    assert_scores(run, "a", t_normed(scores).drop(columns=["hu", "it"]), atol=2e-3, rtol=1e-3)


def test_t_norm_by_languages_that_score_alike_is_refused(protocol):
    protocol.vectors |= dict.fromkeys(protocol.enroll.index[protocol.enroll.language != "ar"], np.ones(10, "f4"))
    with pytest.raises(InputError, match=min(protocol.key.index)):
        protocol.run({"a": COSINE | {"norm": "t"}})


@pytest.mark.parametrize("by", [None, "language", "speaker"])
def test_nap_removes_the_variation_within_its_classes(protocol, by):
    run = protocol.run({"a": COSINE | {"transforms": [{"kind": "nap", "rank": 3} | ({"by": by} if by else {})]}})
    vectors = pd.DataFrame(protocol.matrix(protocol.enroll), protocol.enroll.index)
    nuisance = np.linalg.svd(vectors - vectors.groupby(protocol.enroll[by or "language"]).transform("mean"))[2][:3]
    protocol.vectors = {utt: one - one @ nuisance.T @ nuisance for utt, one in protocol.vectors.items()}
    assert_scores(run, "a", protocol.cosines(protocol.key), atol=1e-5)


@pytest.mark.parametrize("balance", [True, False])
def test_gaussian_ratios_are_those_of_scikit_learns_lda(protocol, balance):
    model = {"model": {"kind": "gaussian", "balance": balance}}
    run = protocol.run({"a": model, "projected": model | {"transforms": ["center", "wccn"]}})
    known, tests = protocol.matrix(protocol.enroll), protocol.matrix(protocol.key)
    expected = lda_ratios(known, protocol.enroll.language, tests, balance).set_axis(protocol.key.index)
    for name in ("a", "projected"):
        assert_scores(run, name, expected, **CLOSE)
    assert_figures(run.figures("a"), expected, protocol.key)
    assert run.figures("a")["ratios"]


def test_no_trial_list_changes_a_score(protocol):
    systems = {"svm": {"transforms": ["lda"], "model": LINEAR, "norm": "t"}, "zt": COSINE | {"norm": "zt"}}
    cohort = protocol.spoken("c", {"ar": 3, "hu": 3})
    whole = protocol.run(systems, cohort=cohort)
    trials = as_trials(scores_of(whole, "svm")[["de", "fr"]][::2], protocol.key)[1:]
    part = protocol.run(systems, out="part", cohort=cohort, trials=trials.assign(model=trials.model.str.upper()))
    for name in systems:
        expected = [
            scores_of(whole, name).loc[test, model] for test, model in zip(trials.test, trials.model, strict=True)
        ]
        np.testing.assert_allclose(part.scores(name), expected, **CLOSE)


def test_sets_of_one_run_share_scores_and_not_ratios(protocol, monkeypatch):
    monkeypatch.setattr("evalframe.engine.lists.trials.BLOCK_TRIALS", (901, 901))
    protocol.key = protocol.spoken("t", {"ar": 150, "de": 60, "es": 90, "fr": 70, "hu": 20})
    sets = {"three": {"where": "model != 'de' and test > 't3'"}}
    run = protocol.run({"t": COSINE | {"norm": "t"}, "gaussian": {"model": "gaussian"}}, more={"sets": sets})
    chosen, normed = protocol.key.index > "t3", t_normed(protocol.cosines(protocol.key))
    assert_scores(run, "t", normed, atol=1e-3, rtol=1e-3)
    assert_scores(run, "t", normed[chosen].drop(columns="de"), "three", atol=1e-3, rtol=1e-3)
    known = protocol.enroll[protocol.enroll.language != "de"]
    fitted = LinearDiscriminantAnalysis("lsqr", priors=[0.25] * 4)
    fitted.fit(protocol.matrix(protocol.enroll), protocol.enroll.language)
    logs = pd.DataFrame(fitted.decision_function(protocol.matrix(protocol.key)), protocol.key.index, fitted.classes_)
    for name, own in (("", logs), ("three", logs.loc[chosen, known.language.unique()])):
        assert_scores(run, "gaussian", ratios(own), name, **CLOSE)
        assert_figures(run.figures("gaussian", name), ratios(own), protocol.key)


def test_every_form_of_the_lists_gives_the_same_scores(protocol, tmp_path):
    (data := tmp_path / "data").mkdir()
    protocol.enroll.language.to_csv(data / "utt2lang", sep=" ", header=False)
    protocol.enroll.speaker.to_csv(data / "utt2spk", sep=" ", header=False)
    meta = [saved(tmp_path / "meta.tsv", pd.concat([protocol.enroll, protocol.key]))]
    systems = {"a": {"model": LINEAR, "norm": "t"}}
    first = protocol.run(systems)
    for lists in (
        {"enroll": protocol.enroll[::-1].rename(columns={"language": "model"})},
        {"enroll": str(data / "utt2lang")},
        {"enroll": str(data)},
        {"trials": "all", "tests": protocol.key},
        {"trials": "all", "tests": protocol.key[["speaker"]], "enroll": protocol.enroll[["speaker"]], "meta": meta},
        {"trials": as_trials(scores_of(first, "a"), protocol.key)},
    ):
        run = protocol.run(systems, **lists)
        assert_scores(run, "a", scores_of(first, "a"), atol=0, rtol=0)
        assert_figures(run.figures("a"), scores_of(first, "a"), protocol.key)


@pytest.mark.parametrize("role", ["enroll", "background", "cohort"])
@pytest.mark.parametrize("leak", ["speaker", "utterance"])
def test_a_test_or_its_speaker_in_a_training_list_gets_a_warning(protocol, role, leak):
    lists = {name: protocol.spoken(name[0], {"ar": 2, "de": 2, "es": 2, "fr": 2}) for name in ("background", "cohort")}
    lists["enroll"], test = protocol.enroll, protocol.key[:1]
    protocol.vectors["another"] = np.ones(10, "f4")
    leaked = test.assign(speaker="someone") if leak == "utterance" else test.rename(lambda _: "another")
    lists[role] = pd.concat([lists[role], leaked])
    warnings = evalframe.check(protocol.experiment({"a": {"norm": "zt"}}, lists)).warnings
    assert any(f"1 evaluation {leak}" in text and test.speaker.iloc[0] in text for text in warnings)


def test_a_trial_lists_speaker_in_the_enrolment_gets_a_warning(protocol):
    trials, speaker = as_trials(protocol.cosines(protocol.key), protocol.key), protocol.enroll.speaker.iloc[0]
    trials["test_speaker"] = protocol.key.speaker[trials.test].replace(protocol.key.speaker.iloc[0], speaker).to_numpy()
    warnings = evalframe.check(protocol.experiment({"a": COSINE}, {"trials": trials})).warnings
    assert any("1 evaluation speaker" in text and speaker in text for text in warnings)


@pytest.mark.parametrize(
    ("system", "languages", "message"),
    [
        ({"norm": "s"}, 4, "not 's'"),
        ({"norm": "as"}, 4, "not 'as'"),
        ({"split": "speaker"}, 4, "cannot be split"),
        ({"norm": "z"}, 4, "needs a cohort"),
        ({"norm": "t"}, 2, "T-norm needs two other languages"),
        ({}, 1, "other languages than ar"),
    ],
)
def test_what_languages_cannot_do_is_refused(tmp_path, system, languages, message):
    with pytest.raises(InputError, match=message):
        evalframe.check(LanguageProtocol(tmp_path, [4] * languages).experiment({"a": system}))


def fold_lists(run, system, role, count=3):
    return [run.vectors(system, f"{role}:fold-{at + 1}").utt.values.tolist() for at in range(count)]


def test_folds_are_separate_runs_on_lists_that_lack_their_speakers(protocol):
    enroll = protocol.enroll

    def with_enrolled_speakers(role):
        """Further takes of the enrolled speakers, some of the enrolled utterances, and strangers."""
        takes = enroll.drop_duplicates("speaker").rename(lambda utt: f"{role}-{utt}")
        protocol.vectors |= {utt: protocol.vectors[utt[2:]] + protocol.random.normal(size=10) for utt in takes.index}
        return pd.concat([takes, enroll[::3], protocol.spoken(role, {"hu": 3, "it": 3})])

    def systems(train):
        nap = {"kind": "nap", "rank": 2, "by": "speaker", "train": saved(protocol.folder / "nap.tsv", train)}
        return {
            "svm": {"transforms": ["center", nap], "model": LINEAR, "norm": "zt"},
            "gaussian": {"model": "gaussian"},
        }

    lists = {"enroll": enroll, "background": with_enrolled_speakers("b"), "cohort": with_enrolled_speakers("c")}
    train = with_enrolled_speakers("n")
    run = protocol.run(systems(train), **lists, **FOLDS)
    folds = fold_lists(run, "svm", "test")
    assert sorted(utt for tests in folds for utt in tests) == sorted(enroll.index)
    for at, tests in enumerate(folds):
        held_out = enroll.speaker[tests]
        kept = {name: one[~one.speaker.isin(held_out)] for name, one in (lists | {"train": train}).items()}
        for role, name in (("enroll", "enroll"), ("background", "background"), ("z_cohort", "cohort")):
            assert set(fold_lists(run, "svm", role)[at]) == set(kept[name].index)
        alone = protocol.run(systems(kept.pop("train")), out="alone", **kept, trials=enroll.loc[tests])
        for name in ("svm", "gaussian"):
            assert_scores(alone, name, scores_of(run, name).loc[tests], atol=2e-3, rtol=1e-3)
    assert_figures(run.figures("svm"), scores_of(run, "svm"), enroll)


def test_a_speaker_of_two_languages_stays_in_one_fold_and_leaves_the_cohort(protocol):
    enroll, cohort = protocol.enroll, protocol.spoken("c", {"hu": 6})
    speakers = enroll.speaker.unique()
    enroll["speaker"] = enroll.speaker.replace(dict(zip(speakers[-5:], speakers[:5], strict=True)))
    cohort["speaker"] = cohort.speaker.replace(dict(zip(cohort.speaker.unique()[:3], speakers[:3], strict=True)))
    run = protocol.run({"a": COSINE | {"norm": "t"}}, t_cohort=cohort, **FOLDS)
    for tests in fold_lists(run, "a", "test"):
        others = pd.concat([enroll, cohort]).loc[lambda table, tests=tests: ~table.speaker.isin(enroll.speaker[tests])]
        expected = t_normed(protocol.cosines(enroll.loc[tests], others)).drop(columns="hu")
        np.testing.assert_allclose(scores_of(run, "a").loc[tests], expected, **CLOSE)


def test_folds_are_alike_and_follow_the_seed_but_not_the_order(protocol):
    def folds(**settings):
        return fold_lists(protocol.run({"a": COSINE}, **FOLDS, **settings), "a", "test")

    first = folds()
    counts = [protocol.enroll.loc[tests].groupby("language").speaker.nunique() for tests in first]
    assert np.ptp(counts, axis=0).max() <= 1
    assert first == folds(enroll=protocol.enroll[::-1]) != folds(seed=1)


def test_folds_need_several_speakers_of_a_language_and_warn_of_unknown_ones(protocol):
    def check(enroll, **settings):
        return evalframe.check(protocol.experiment({"a": COSINE}, FOLDS | {"enroll": enroll} | settings))

    enroll = protocol.enroll
    assert not check(enroll).warnings
    assert "trained on its own speakers" in check(enroll[["language"]]).warnings[0]
    with pytest.raises(InputError, match="all usable utterances of de fall into one fold"):
        check(enroll.assign(speaker=enroll.speaker.mask(enroll.language == "de", "one")))
    with pytest.raises(InputError, match="fold_by"):
        check(enroll, fold_by="show")


@pytest.mark.parametrize("fold_by", ["speaker", "show"])
def test_a_background_that_cannot_be_kept_out_of_the_folds_gets_a_warning(protocol, fold_by):
    """It has further takes of the tests' speakers, and lacks the column by which they would be left out."""
    takes = protocol.enroll.rename(lambda utt: f"{utt}b")
    protocol.vectors |= {utt: protocol.vectors[utt[:-1]] + 0.1 for utt in takes.index}
    enroll, background = (
        protocol.enroll.assign(show=protocol.enroll.speaker),
        takes.drop(columns=fold_by, errors="ignore"),
    )
    lists = {"enroll": enroll, "background": background, "fold_by": fold_by}
    assert any("background" in text for text in evalframe.check(protocol.experiment({"a": {}}, FOLDS | lists)).warnings)


def test_a_fold_that_loses_a_languages_whole_enrolment_is_refused(tmp_path):
    protocol = LanguageProtocol(tmp_path, (2, 4, 4))
    for utt in protocol.enroll.index[protocol.enroll.speaker == protocol.enroll.speaker.iloc[0]]:
        protocol.vectors[utt] *= 0
    with pytest.raises(InputError, match=r"\bar\b"):
        protocol.run({"a": COSINE}, more={"drop_unusable": True}, trials=None, folds=2)


def test_arabic_dialects_in_folds_by_recording_agree_with_scikit_learn(real_data, tmp_path):
    folder, rows, vectors = real_data / "lists/arabic-dialect-ivectors", [], {}
    for path in sorted(folder.glob("*.ivec.gz")):
        for utt, *values in map(str.split, gzip.decompress(path.read_bytes()).decode().splitlines()):
            rows.append((utt, path.name[:3], utt.split("__")[0]))
            vectors[utt] = np.array(values, "f4")
    enroll = pd.DataFrame(rows, columns=["utt", "language", "show"]).set_index("utt")
    experiment = {
        "protocol": {"task": "language", "enroll": saved(tmp_path / "all.tsv", enroll), "folds": 5, "fold_by": "show"},
        "systems": {"a": {"vectors": {"kind": "file", "path": str(folder)}, "model": "gaussian"}},
    }
    run, expected = evalframe.run(experiment, out=tmp_path / "out", **QUIET), []
    for tests in fold_lists(run, "a", "test", 5):
        train = enroll[~enroll.show.isin(enroll.show[tests])]
        known, held_out = (np.array([vectors[utt] for utt in utts], float) for utts in (train.index, tests))
        expected.append(lda_ratios(known, train.language, held_out).set_axis(tests))
    assert_scores(run, "a", expected := pd.concat(expected), atol=2e-3, rtol=1e-4)
    assert_figures(run.figures("a"), expected, enroll)
    assert run.figures("a")["accuracy"] > 0.5
