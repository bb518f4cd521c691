"""A finished run's scores and models in other tools' formats."""

from pathlib import Path
from urllib.parse import quote

from evalframe.engine.enrolment import StoredBackground
from evalframe.engine.views import named_trials, reading
from evalframe.errors import InputError, suggestion
from evalframe.formats.files import replacing
from evalframe.formats.libsvm import model_text
from evalframe.formats.scores import WRITERS
from evalframe.models.svm import Svm
from evalframe.results import Run, open_run
from evalframe.stage import REGISTRY


def export(run: Run | str | Path, *, system: str, format: str, out: str | Path, set: str | None = None) -> Path:
    """Write scores in the trial list's order (kaldi, nist, voxsrc), or a folder of models (libsvm)."""
    run, out, format = run if isinstance(run, Run) else open_run(run), Path(out), format.lower()
    if format not in (known := [*WRITERS, "libsvm"]):
        raise InputError(f"Unknown format '{format}'. {suggestion(format, known)}")
    if out.exists() and out.is_dir() != (format == "libsvm"):
        raise InputError(f"{out} must be a {'folder' if format == 'libsvm' else 'file'} for this format.")
    with reading():
        if format == "libsvm":
            _export_models(run, system, set, out)
        else:
            pairs, labels, listing = run.trial_artifacts(set)
            places = listing.read("place")
            scores = run.artifacts(system, set)["scores"].read("score")[places]
            trials = named_trials(pairs, labels, listing, places).with_columns(score=scores)
            with replacing(out) as path:
                WRITERS[format](trials, path)
    return out


def _export_models(run: Run, system: str, set: str | None, folder: Path) -> None:
    described = run.figures(system, set)["settings"]
    settings = {key.removeprefix("model."): value for key, value in described.items() if key.startswith("model.")}
    stage = REGISTRY["model"].get(settings.pop("kind", ""))
    if not (stage and issubclass(stage, Svm)):
        raise InputError(f"{system} has no SVM models to export.")
    svm, artifacts = stage(**settings), run.artifacts(system, set)
    stored, background = artifacts["models"], StoredBackground(artifacts.get("background")).open()
    parameters = settings | {"gamma": svm.gamma_for(artifacts["test"].row_bytes("vectors") // 4)}
    for number, name in enumerate(stored.ids("model")):
        models, row = stored.span(number, number + 1)
        sigmoid = models["sigmoid"][row] if "sigmoid" in models else None
        support = svm.support_vectors(models, row, background)
        with replacing(folder / f"{quote(name, safe='')}.model") as path:
            path.write_text(model_text(svm.libsvm_type, svm.kernel, parameters, *support, models["bias"][row], sigmoid))
