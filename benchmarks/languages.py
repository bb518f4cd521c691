"""Error rates of the language systems on real data, and on simulated token strings.

python benchmarks/languages.py systems FOLDER_OF_LISTS OUT
python benchmarks/languages.py dialects FOLDER_OF_IVECTORS OUT
python benchmarks/languages.py chains OUT

The first runs protocols/language-systems.toml. The second cross-validates back ends on files DIALECT.ivec[.gz] of
`id v1 v2 ...` lines, whose ids are `recording__start_end`. The third sets PRLM and the phone SVM beside the
likelihoods of the Markov chains that made the strings.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np
from common import markov_chains, markov_strings, write_list

import evalframe
from evalframe.formats.files import read_text
from evalframe.models.working_set import MAX_TARGETS

BACK_ENDS = {
    "gaussian": {"model": "gaussian"},
    "cosine-t": {"transforms": ["center"], "model": "cosine", "norm": "t"},
    "lda-cosine-t": {"transforms": ["lda"], "model": "cosine", "norm": "t"},
    "svc-t": {"transforms": ["center"], "model": {"kind": "svc", "kernel": "rbf", "C": 1}, "norm": "t"},
}


def print_table(run, set_name, beside=None):
    entries = [entry for entry in run.results["systems"] if entry["set"] == set_name]
    print(f"{entries[0]['trials']:,} trials, {entries[0]['targets']:,} targets")
    headings = ["System", "EER %", "95% interval", "minDCF", "EER/model %", "EER/test %", "Accuracy %", "Cavg"]
    headings += [f"EER %, {beside}"] * bool(beside)
    print(f"| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
    for entry in entries:
        interval = " to ".join(f"{100 * end:.1f}" for end in entry["ci"]["eer"])
        cells = [entry["name"], f"{100 * entry['eer']:.2f}", interval, f"{entry['min_dcf']:.3f}"]
        cells += [f"{100 * entry[name]:.1f}" for name in ("eer_per_model", "eer_per_test", "accuracy")]
        cells.append(f"{entry['cavg']:.3f}")
        cells += [f"{100 * run.figures(entry['name'], beside)['eer']:.2f}"] if beside else []
        print(f"| {' | '.join(cells)} |")


def systems(lists, out):
    experiment = tomllib.loads((Path(__file__).parent.parent / "protocols/language-systems.toml").read_text())
    protocol = experiment["protocol"]
    protocol |= {key: lists / value for key, value in protocol.items() if str(value).endswith(".tsv")}
    print_table(evalframe.run(experiment, out=out), None, "dev")


def dialects(folder, out):
    out.mkdir(parents=True, exist_ok=True)
    files = sorted(folder.glob("*.ivec*"))
    ids = {path.name.partition(".")[0]: [line.split()[0] for line in read_text(path).splitlines()] for path in files}
    rows = (f"{utt} {dialect} {utt.partition('__')[0]}" for dialect, own in ids.items() for utt in own)
    write_list(out / "enroll.txt", "utt language speaker", rows)  # the recording stands in for the speaker
    experiment = {
        "protocol": {"task": "language", "enroll": out / "enroll.txt", "folds": 10, "ci": True},
        "systems": {name: {"vectors": {"kind": "file", "path": files}, **one} for name, one in BACK_ENDS.items()},
        "fusions": {"calibrated": {"kind": "logistic", "systems": list(BACK_ENDS), "folds": 10}},
    }
    print_table(evalframe.run(experiment, out=out), None)


def chains(out, languages=7, tests=3500, phones=40):
    out.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    transitions, spoken = markov_chains(random, languages, phones, 0.2), np.arange(tests) % languages
    strings = markov_strings(random, transitions, spoken, 100)
    truth = np.log(transitions[:, strings[:, :-1], strings[:, 1:]]).sum(axis=2).T
    names = " ".join(f"l{language}" for language in range(languages))
    write_list(
        out / "true.txt", f"segmentid {names}", (f"t{at} {' '.join(map(str, row))}" for at, row in enumerate(truth))
    )
    write_list(out / "key.txt", "utt language", (f"t{at} l{language}" for at, language in enumerate(spoken)))
    tokens = {"tokens": {"kind": "file", "path": out / "text"}}
    for each in (100, 1000, 10_000):
        taught = np.arange(each * languages) % languages
        write_list(out / "train.txt", "utt language", (f"e{at} l{language}" for at, language in enumerate(taught)))
        roles = {"t": strings, "e": markov_strings(random, transitions, taught, 300)}
        lines = (f"{role}{at} {' '.join(map(str, one))}" for role, own in roles.items() for at, one in enumerate(own))
        (out / "text").write_text("\n".join(lines))
        systems = {
            "true-chains": {"scores": out / "true.txt"},
            "trigram": tokens,
            "bigram": tokens | {"model": {"kind": "prlm", "order": 2, "weight": 1}},
        }
        systems |= {"svm": tokens | {"vectors": {"kind": "ngrams", "order": 2}}} if each <= MAX_TARGETS else {}
        experiment = {
            "protocol": {"task": "language", "enroll": out / "train.txt", "trials": out / "key.txt"},
            "systems": systems,
        }
        entries = evalframe.run(experiment, out=out, report=False, progress=False).results["systems"]
        accuracies = ", ".join(f"{entry['name']} {100 * entry['accuracy']:.1f}%" for entry in entries)
        print(f"Accuracy with {300 * each:,} tokens a language: {accuracies}")


if __name__ == "__main__":
    {"systems": systems, "dialects": dialects, "chains": chains}[sys.argv[1]](*map(Path, sys.argv[2:]))
