"""What people try before they read the manual."""

import shlex
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cosine
from typer.testing import CliRunner

import evalframe
from evalframe import InputError
from evalframe.api.running import default_out
from evalframe.cli import COMMANDS, app
from evalframe.experiment.loading import load_experiment
from evalframe.experiment.overrides import parse_sweep
from evalframe.report.progress import progress_bars


@pytest.fixture
def simulated(tmp_path, monkeypatch):
    """Two systems' embeddings, a key, and their cosines in a.txt and b.txt. The folder is also the home."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    random = np.random.default_rng(0)
    ids, voices = [f"{speaker}{take}" for speaker in "pqrs" for take in range(3)], random.normal(size=(4, 8))
    trials = pl.DataFrame(
        [(a, b, a[0] == b[0]) for a, b in combinations(ids, 2)], ["model", "test", "label"], orient="row"
    )
    trials.write_csv("key.tsv", separator="\t")
    vectors, scores = {}, {}
    for name in "ab":
        vectors[name] = own = dict(zip(ids, voices.repeat(3, 0) + random.normal(size=(12, 8)), strict=True))
        np.savez(f"{name}.npz", **own)
        scores[name] = trials.drop("label").with_columns(
            score=np.array([1 - cosine(own[model], own[test]) for model, test, _ in trials.rows()])
        )
        scores[name].write_csv(f"{name}.txt", separator=" ", include_header=False)
    return vectors, trials, scores


def typed(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).stdout


def test_embeddings_are_scored_by_the_cosine(simulated):
    vectors, trials, scores = simulated
    Path("parts").mkdir()
    for part in "01":
        np.savez(f"parts/{part}.npz", **dict(list(vectors["b"].items())[int(part) :: 2]))
    run = evalframe.eval([vectors["a"], "~/parts/*.npz"], key=trials, embeddings=True)
    for system, name in {"system1": "a", "parts": "b"}.items():
        assert run.scores(system).values == pytest.approx(scores[name]["score"].to_numpy(), abs=1e-6)
    with pytest.raises(InputError, match="parts of one"):
        typed("eval parts/0.npz parts/1.npz --embeddings --trials key.tsv")


def test_a_model_of_embeddings_is_the_mean_of_its_utterances(simulated):
    own = simulated[0]["a"]
    key = {"model": ["m", "m"], "test": ["p2", "q2"], "label": [1, 0]}
    run = evalframe.eval(own, key=key, enroll={"model": ["m", "m"], "utt": ["p0", "p1"]}, embeddings=True)
    expected = [1 - cosine(own["p0"] + own["p1"], own[test]) for test in key["test"]]
    assert run.scores("system1").values == pytest.approx(expected, abs=1e-6)


def test_init_writes_an_experiment_of_embeddings_that_its_own_advice_runs(simulated):
    advice = typed("init a.npz b.npz --key key.tsv --out 'my lists'").split("Next: evalframe ")[1]
    assert "2 points" in typed(f"{advice} --no-report --sweep a.model.average=before,after")
    found, expected = evalframe.open_run("~/my lists/run"), evalframe.eval("b.txt", key="key.tsv")
    assert found.figures("b")["eer"] == expected.figures("b")["eer"]
    assert [row["point"] for row in found.results["systems"] if row["name"] == "a"] == [
        {"model.average": value} for value in ("before", "after")
    ]
    assert list(load_experiment("~/my lists").systems) == ["a", "b"]


@pytest.mark.parametrize("name", ["é+1", "a.b c", "+++"])
def test_init_makes_a_name_of_any_file(simulated, name):
    experiment = evalframe.init([Path("a.npz").rename(f"{name}.npz"), "b.npz"], key="key.tsv", out="lists")
    paths = [one.vectors.path[0].resolve().name for one in load_experiment(experiment).systems.values()]
    assert paths == [f"{name}.npz", "b.npz"]


def as_pandas(table):
    return pd.DataFrame(table.to_dict(as_series=False))


@pytest.mark.parametrize(
    "form",
    [
        pl.DataFrame.lazy,
        as_pandas,
        lambda table: as_pandas(table).convert_dtypes().set_index(["model", "test"]),
        lambda table: {one.name: np.array(one.to_list()) for one in table},
    ],
)
def test_a_table_in_memory_stands_for_a_file(simulated, form):
    _, trials, scores = simulated
    run = evalframe.eval({"a": form(scores["a"].reverse())}, key=form(trials))
    assert run.scores("a").values.tolist() == scores["a"]["score"].to_list()
    assert run.figures("a")["eer"] == evalframe.evaluate(scores["a"]["score"], trials["label"]).eer


def test_globs_and_the_home_folder_serve_in_every_function(simulated):
    assert evalframe.hard(Path().glob("[ab].txt"), key="key.tsv").results["hard"]
    fused = evalframe.fuse("~/*.txt", key=simulated[1], out="~/sum")
    assert [row["name"] for row in fused.results["systems"]] == ["a", "b", "fused"]
    assert evalframe.export(fused, system="fused", format="kaldi", out="~/again").read_text() == Path("sum").read_text()
    with pytest.raises(InputError, match="one of the inputs"):
        evalframe.fuse("*.txt", out="~/a.txt")
    Path("a.txt").rename("[b].txt")
    assert evalframe.eval("[b].txt", key="key.tsv").figures("[b]")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("eval a.txt key.tsv", "key.tsv seems to be a key"),
        ("eval key.tsv --key a.txt", "key.tsv seems to be a key"),
        ("eval a.npz --key key.tsv", "give eval --embeddings"),
        ("eval a.npz --embeddings", "need a trial list"),
        ("init . --out lists", "give their trial list with --key"),
        ("run .", "evalframe init . --out DIR"),
        ("check e.toml --override a.norm.top=1,2", "use --sweep"),
    ],
)
def test_a_likely_mistake_gets_its_remedy(simulated, line, advice):
    Path("e.toml").write_text('[protocol]\ntrials = "key.tsv"\n[systems.a]\nnorm = "as"')
    with pytest.raises(InputError, match=advice):
        typed(line)


def test_errors_name_the_table_and_not_its_copy(simulated):
    vectors, trials, scores = simulated
    with pytest.raises(InputError, match="<a>") as caught:
        evalframe.eval({"a": scores["a"].head(-1)}, key=trials)
    assert "parquet" not in str(caught.value)
    assert caught.value._render_traceback_() == [f"InputError: {caught.value}"]
    for without_ids in (array := scores["a"]["score"].to_numpy(), {"a": array}):
        with pytest.raises(InputError, match=r"evalframe\.evaluate"):
            evalframe.eval(without_ids, key=trials)
    with pytest.raises(InputError, match="These differ: short"):
        evalframe.eval(vectors["a"] | {"short": [1, 2]}, key=trials, embeddings=True)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1,1", [0.1, 1]),
        ("1", [1]),
        ("[1, 2]", [1, 2]),
        ("none, t", ["none", "t"]),
        ("auto,2", ["auto", 2]),
        ("[12, 3],[19, 2]", [[12, 3], [19, 2]]),
        ("{ uniform = [0, 1] }", {"uniform": [0, 1]}),
    ],
)
def test_the_values_of_a_sweep(text, values):
    assert parse_sweep(f"a.model.C={text}") == ("a.model.C", values)


def test_a_run_without_a_folder_draws_its_plots(simulated):
    run = evalframe.eval("a.txt", key="key.tsv")
    assert run.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="Did you mean 'roc'"):
        run.plot("rock")


def test_a_notebook_gets_tables_and_no_bars(simulated, monkeypatch, capsys):
    run = evalframe.eval({"<b>": "a.txt"}, key="key.tsv")
    assert f"<td>&lt;b&gt;</td><td>{100 * run.figures('<b>')['eer']:.3f}</td>" in run._repr_html_()
    monkeypatch.setenv("FORCE_COLOR", "1")
    with progress_bars(True) as bars:
        bars.begin("models", 1)()
    assert capsys.readouterr().err.startswith("models: 1/1")


def test_short_help_gives_each_summary_whole():
    listed = " ".join(typed("-h").split())
    assert all(
        command.__doc__.replace("-", "") in listed.replace("- ", "").replace("-", "") for command in COMMANDS.values()
    )
    assert "--sweep" in typed("run -h")


def test_arrays_take_the_labels_of_a_key():
    assert evalframe.evaluate([2, 0, 1, -1], ["Target", "tgt", "nontarget", "imp"]).eer == 0.5
    for other in ("spoof", "maybe"):
        with pytest.raises(InputError, match="target and nontarget"):
            evalframe.evaluate([2, 0], ["target", other])


def test_two_projects_do_not_share_a_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    names = ["a/experiment.toml", "b/experiment.toml", "b/other.toml", "experiment.toml"]
    assert [default_out(name, None).name for name in names] == ["a", "b", "other", "experiment"]
