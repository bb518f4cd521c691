"""Tiny simulated files, under the names that the manual's examples use."""

import shutil
from itertools import product

import numpy as np
import pandas as pd

import evalframe
from tests import corpora
from tests.languages import as_table, as_trials, saved, simulate_scores


def write_example_files(folder):
    """Beside a finished demo, whose recordings the speakers' files name."""
    evalframe.init(folder / "evalframe-demo/simulated-audio", out=folder)
    _speakers(folder)
    _standard_corpora(folder)
    _languages(folder)


def _plain(path, table, columns):
    table[columns.split()].to_csv(path, sep=" ", header=False, index=False)


def _scored(trials, seed):
    return trials.assign(score=np.random.default_rng(seed).normal(1.5 * (trials.label == "target") - 0.75))


def _speakers(folder):
    manifest = pd.read_csv(folder / "manifest.tsv", sep="\t", dtype=str)
    _plain(folder / "wav.scp", manifest, "utt path")
    _plain(folder / "utt2spk", manifest, "utt speaker")
    manifest["gender"] = np.where(pd.factorize(manifest.speaker)[0] % 2, "f", "m")
    manifest["scene"] = np.resize(["hall", "street", "car"], len(manifest))
    saved(folder / "scenes.tsv", manifest[["utt", "scene", "gender"]])

    def pairs(recordings):
        rows = [
            (a.utt, b.utt, "target" if a.speaker == b.speaker else "nontarget", a.gender)
            for a, b in product(recordings.itertuples(), repeat=2)
            if a.utt < b.utt
        ]
        return pd.DataFrame(rows, columns=["model", "test", "label", "gender"])

    trials, development = pairs(manifest[:40]), pairs(manifest[40:])
    _plain(folder / "trials", trials, "model test label")
    _plain(folder / "dev-trials", development, "model test label")
    saved(folder / "key.tsv", trials.assign(source_type_match="Y", language_match="Y", phone_num_match="N"))
    for seed, (short, long) in enumerate(zip("abc", ("cosine", "lda", "plda"), strict=True)):
        _plain(folder / f"{short}.txt", _scored(trials, seed), "model test score")
        _plain(folder / f"{short}-dev.txt", _scored(development, seed), "model test score")
        shutil.copy(folder / f"{short}.txt", folder / f"{long}_scores")
    for seed, name in enumerate("ab"):
        vectors = np.random.default_rng(seed).normal(size=(len(manifest), 8))
        np.savez(folder / f"{name}.npz", ids=manifest.utt.to_numpy(str), vectors=vectors)
    answers = np.where(_scored(trials, 0).score > 0, "same", "different")
    trials[["model", "test"]].assign(answer=answers).to_csv(folder / "sheet.csv", index=False)


def _standard_corpora(folder):
    corpora.simulate(corpora.sre10, folder / "corpora/sre10")
    corpora.simulate(corpora.sre08, folder / "corpora/sre08")
    corpora.simulate(corpora.voxceleb, folder / "corpora/voxceleb1")
    corpora.simulate(corpora.voxceleb, folder / "corpora/voxceleb2-wav", first=12, lists=False)

    key = shutil.copy(next(folder.glob("corpora/sre08/**/*.trial.key")), folder / "short2-short3.trial.key")
    records = _scored(pd.read_csv(key).rename(columns={"trial_type": "label"}), 0)
    records = records.assign(mcond="short2", adapt="n", tcond="short3", gender="m")
    records["decision"] = np.where(records.score > 0, "t", "f")
    _plain(folder / "submission.txt", records, "mcond adapt tcond gender model_id segment_id channel decision score")


def _languages(folder):
    (folder / "dev").mkdir()
    for ending, key_name, prefix in (("-dev", "dev/utt2lang", "d"), ("", "utt2lang", "u")):
        for seed, name in enumerate("ab"):
            scores, key = simulate_scores([20] * 3, seed=seed, prefix=prefix)
            as_table(folder / f"{name}{ending}.tsv", scores)
        _plain(folder / key_name, key.reset_index(), "utt language")

    key = key.reset_index()
    names = {"utt": "segmentid", "language": "language_code", "room": "data_source", "seconds": "speech_duration"}
    saved(folder / "lre17_eval_segments.tsv", key[[*names]].rename(columns=names))
    key = key.assign(side="A", cut=1, duration=30, corpus="OHSU", gender="F", unknown="na")
    columns = "utt language unknown speaker side cut duration corpus gender unknown unknown"
    _plain(folder / "lid05e_key_v2.txt", key, columns)
    records = as_trials(scores.sub(scores.mean(axis=1), axis=0)).assign(duration=30)
    records["decision"] = np.where(records.score > 0, "T", "F")
    _plain(folder / "lre05-records.txt", records, "model duration test decision score")
