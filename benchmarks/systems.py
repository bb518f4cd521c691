"""The error rates of protocols/speaker-systems.toml on real speech: on all speakers, and on each half of them.

python benchmarks/systems.py FOLDER_OF_LISTS OUT

The manifest must name the speakers. Settings may be tuned on every second evaluation speaker in sorted order, from the
first on; the others are held out.
"""

import sys
import tomllib
from pathlib import Path

import polars as pl

import evalframe

HALVES = ("tuning", "held-out")


def main(lists, out):
    experiment = tomllib.loads((Path(__file__).parent.parent / "protocols/speaker-systems.toml").read_text())
    protocol = experiment["protocol"]
    protocol |= {key: lists / value for key, value in protocol.items() if str(value).endswith(".tsv")}
    manifest, enroll, trials = (pl.read_csv(protocol[name], separator="\t") for name in ("audio", "enroll", "trials"))
    speakers = manifest.filter(pl.col("utt").is_in([*enroll["utt"], *trials["test"]]))["speaker"].unique().sort()
    out.mkdir(parents=True, exist_ok=True)
    protocol["meta"] = out / "halves.csv"
    pl.DataFrame({"speaker": speakers, "half": [HALVES[at % 2] for at in range(len(speakers))]}).write_csv(
        protocol["meta"]
    )
    experiment["sets"] = {half: {"where": f"model_half = '{half}' and test_half = '{half}'"} for half in HALVES}

    run = evalframe.run(experiment, out=out)
    for name in (None, *HALVES):
        entry = run.figures("families", name)
        print(f"{name or 'all'}: {entry['trials']:,} trials, {entry['targets']:,} targets")
    print("| System | EER % | 95% interval | minDCF | EER %, tuning half | EER %, held-out half |\n" + "|---" * 6 + "|")
    for name in [*experiment["systems"], *experiment["fusions"]]:
        whole, *halves = (run.figures(name, one) for one in (None, *HALVES))
        interval = " to ".join(f"{100 * end:.1f}" for end in whole["ci"]["eer"])
        rates = " | ".join(f"{100 * half['eer']:.2f}" for half in halves)
        print(f"| {name} | {100 * whole['eer']:.2f} | {interval} | {whole['min_dcf']:.3f} | {rates} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
