"""Two workers against one on a simulated job of SRE06's shape, as whole commands with their reports."""

from scaling import run, sre06

from goals import report


def main(folder):
    experiment = sre06(folder, 1)
    for name, where in (("threads", ()), ("`--cluster local`", ("--cluster", "local"))):
        times = (run(experiment, folder, count, "--workers", str(count), *where) for count in (1, 2))
        report(f"SRE06-sized GLDS systems from audio, two workers, {name}", "One, on one core", *times, 1.8)
