import csv
import json
import re
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

import evalframe
from evalframe.report.page import page_html
from evalframe.report.tables import results_text
from tests.protocols import VectorProtocol, write_table

NAMES = ["plain", "<script>document.title='ran'</script>", "=1+1 </td>&amp; {{ 7*7 }} a_very_long_name_" + "x" * 40]
MODEL, TEST = "<img/src=x/onerror=document.title='ran'>", "@id10270/x6uYqmx31kE/a/very/long/path/" + "0" * 60
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"


def evaluate(folder, names, models=20, tests=100, **options):
    """Systems with errors in common, of which the first trial's is the worst."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    model, test = np.divmod(np.arange(models * tests), tests)
    is_target = model == test % models
    shared = 3.0 * is_target + random.normal(size=len(model))
    shared[0] = -9
    ids = pl.DataFrame({"model": pl.Series([MODEL, *(f"m{at}" for at in range(1, models))]).gather(model)})
    ids = ids.with_columns(test=pl.Series([TEST, *(f"t{at}" for at in range(1, tests))]).gather(test))
    label, room = np.where(is_target, "target", "nontarget"), np.where(test % 3, "hall", "<b>den</b>")
    ids.with_columns(label=label, room=room, take=test).write_parquet(folder / "key.parquet")
    files = {name: folder / f"{at}.parquet" for at, name in enumerate(names)}
    for path in files.values():
        ids.with_columns(score=shared + 0.6 * random.normal(size=len(model))).write_parquet(path)
    return evalframe.eval(files, key=folder / "key.parquet", out=folder / "out", progress=False, **options)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    options = {"ci": True, "draws": 100, "by": "room", "hard": "svm", "title": "</title><i>a</i>"}
    return evaluate(tmp_path_factory.mktemp("my folder"), NAMES, **options)


@contextmanager
def opened(browser, run, width, **options):
    """The page, which must fit the screen, ask for nothing and report no error."""
    address, requests, errors = (run.folder / "report.html").as_uri(), [], []
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True, **options) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda message: errors.append(str(message)))
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        yield page
    assert [one for one in requests if not one.startswith("data:")] == [address]
    assert not errors


def rows_of(page, name):
    return page.locator(f"#{name} tbody tr").evaluate_all(CELLS)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_stands_alone_and_shows_ids_as_text(browser, study, width):
    with opened(browser, study, width) as page:
        assert page.title() == page.inner_text("h1") == "</title><i>a</i>"
        assert page.locator("script, i, td b, th b, figure.table img").count() == 0
        assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")
        images = page.evaluate("[...document.images].map(one => [one.naturalWidth, one.width, one.height])")
        assert len(images) == 7
        assert all(natural > 500 and 250 < shown <= width and height > 150 for natural, shown, height in images)
        assert [row[0] for row in rows_of(page, "results")] == NAMES
        assert rows_of(page, "hardest")[0][:3] == [MODEL, TEST, "target"]
        assert "<b>den</b>" in rows_of(page, "conditions")[0][0]
        assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")


def test_a_wide_table_scrolls_beside_its_labels_without_scripts(browser, study):
    with opened(browser, study, 390, java_script_enabled=False) as page:
        label, last = page.locator("#hardest tbody th").first, page.locator("#hardest tbody td:last-child").first
        before = label.bounding_box()["x"]
        assert last.bounding_box()["x"] > 390
        page.locator("#hardest .box").evaluate("box => box.scrollLeft = box.scrollWidth")
        kept, shown = label.bounding_box(), last.bounding_box()
        assert kept["x"] == pytest.approx(before, abs=1)
        assert kept["width"] < 390 / 2 and shown["x"] + shown["width"] <= 390


def test_on_paper_no_table_is_clipped(browser, study):
    with opened(browser, study, 700) as page:
        page.emulate_media(media="print")
        hidden = "box => Math.max(box.scrollWidth - box.clientWidth, box.scrollHeight - box.clientHeight)"
        assert max(page.locator(".box").evaluate_all(f"boxes => boxes.map({hidden})")) <= 1


def test_the_figures_on_the_page_are_those_of_the_results(browser, study):
    results = json.loads((study.folder / "results.json").read_text())
    (hard,) = results["hard"]

    def numbers(cells):
        return [float(one) for one in re.findall(r"-?[\d.]+(?:e-\d+)?", " ".join(cells).replace(",", ""))]

    with opened(browser, study, 1280) as page:
        for row, one in zip(rows_of(page, "results"), results["systems"], strict=True):
            assert numbers(row[1:2]) == pytest.approx(100 * np.r_[one["eer"], one["ci"]["eer"]], abs=6e-4)
            assert numbers(row[2:3]) == pytest.approx([one["min_dcf"], *one["ci"]["min_dcf"]], abs=6e-5)
        _, count, own, *others = rows_of(page, "overlap")[0]
        pairs = np.c_[hard["overlap"][0][1:], hard["overlap_expected"][0][1:]]
        assert numbers([count, own]) == [hard["per_system"][0], 50]
        assert numbers(others) == pytest.approx(100 * pairs.ravel(), rel=0.01)
        for row, one in zip(rows_of(page, "hard-counts"), hard["counts"], strict=True):
            wanted = [one[how][key] for how in ("exactly", "at_least") for key in ("trials", "targets", "expected")]
            assert numbers(row) == pytest.approx([one["systems"], *wanted], rel=0.006)
        for row, one in zip(rows_of(page, "hardest"), hard["hardest"], strict=True):
            assert numbers(row[5:]) == pytest.approx(one["scores"], abs=6e-5)
        worst = pl.read_csv(study.folder / "per-model.tsv", separator="\t")["plain eer"].max()
        assert max(float(row[3]) for row in rows_of(page, "worst-models")) == pytest.approx(100 * worst, abs=6e-4)


def test_every_table_of_the_page_is_a_file_in_three_formats(study):
    named = re.findall(r'class="file">tables/([\w-]+)\.csv', (study.folder / "report.html").read_text("utf-8"))
    files = {f"tables/{name}.{ending}" for name in named for ending in ("csv", "md", "tex")}
    assert files == {f"tables/{path.name}" for path in (study.folder / "tables").iterdir()}
    assert files | {"report.html", "overlap.png", "hard-counts.png", "eer-ratio.png"} <= set(study.index["files"])
    with (study.folder / "tables/results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row["system"] for row in rows] == [*NAMES[:2], f"'{NAMES[2]}"]
    assert [row["minDCF high"] for row in rows] == [one["ci"]["min_dcf"][1] for one in study.results["systems"]]


def test_warnings_keep_their_lines_and_are_bounded():
    page = page_html("", "", ["<i>:\n a"] * 60, [])
    assert page.count("<li>&lt;i&gt;:<br> a</li>") == 50
    assert "10 more are in results.json" in page


def test_no_folder_is_given_away(study):
    for name in study.index["files"]:
        assert (
            not name.endswith((".html", ".csv", ".md", ".tex")) or b"folder0" not in (study.folder / name).read_bytes()
        )
    assert "trials</div></th><td" in (page := (study.folder / "report.html").read_text("utf-8"))
    assert "key.parquet" in page


def test_the_terminal_has_a_study_in_short_and_the_runs_of_earlier_versions(study):
    text = results_text(study.results)
    assert all(one in text for one in ("linear SVM", "without the hard list", "non-targets per target", "first 10 of"))
    (hard,) = study.results["hard"]
    plain = results_text(study.results | {"hard": [hard | {"study": None, "svm": None}]})
    kept = ("set", "systems", "per_system", "tied", "overlap", "common", "common_targets")
    old = results_text(study.results | {"hard": [{key: hard[key] for key in kept} | {"svm": None}]})
    assert old.endswith(f"{hard['common']}, of which {hard['common_targets']} are targets.")
    assert re.fullmatch(r"\nSystems that err independently would share [\d.e-]+ trials\.", plain.removeprefix(old))


def test_the_size_does_not_grow_with_the_trials(tmp_path):
    small, large = (evaluate(tmp_path / str(side), "ab", side, side) for side in (100, 1000))
    assert (small.figures("a")["trials"], large.figures("a")["trials"]) == (10**4, 10**6)
    sizes = [(run.folder / "report.html").stat().st_size for run in (small, large)]
    assert sizes[1] < 1.15 * sizes[0] < 500_000


def test_the_same_results_give_the_same_bytes_in_any_folder_and_plot_format(tmp_path):
    first, second = (evaluate(tmp_path / one, "a", plot_formats=[one]).folder for one in ("png", "svg"))
    for path in (first / "report.html", *first.glob("tables/*")):
        assert path.read_bytes() == (second / path.relative_to(first)).read_bytes()
    assert not list(second.glob("*.png"))
    assert "add --ci" in (first / "report.html").read_text("utf-8")


@pytest.mark.filterwarnings("error")
def test_a_study_that_finds_no_hard_trial(tmp_path):
    write_table(tmp_path / "s", "model test score label", [("a", "x", 1, "target"), ("a", "y", -1, "nontarget")])
    run = evalframe.hard(dict.fromkeys("ab", tmp_path / "s"), out=tmp_path / "out", progress=False)
    for text in (results_text(run.results), (run.folder / "report.html").read_text("utf-8")):
        assert "The hard list has 0 trials" in text and "so there are none" in text


def test_many_systems_and_conditions_are_bounded(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("evalframe.report.plots.PLOTS", {})
    run = evaluate(tmp_path, [f"system-{at}" for at in range(12)], tests=20, by="take", hard="threshold")
    with opened(browser, run, 390) as page:
        assert len(rows_of(page, "conditions")) == 200
        assert "The first 200 of 240 rows are shown. tables/conditions.csv has all." in page.inner_text("#conditions")
    assert len(pl.read_csv(run.folder / "tables/conditions.csv")) == 240
    assert pl.read_csv(run.folder / "tables/overlap.csv").columns[2:4] == ["system-0", "system-0 expected"]
    assert re.search(r"^system +hard +1 +2 .* 12$", results_text(run.results), re.MULTILINE)


@pytest.mark.parametrize("studied_later", [False, True])
def test_one_page_has_all_sets_of_an_experiment(browser, tmp_path, monkeypatch, studied_later):
    monkeypatch.setattr("evalframe.report.plots.PLOTS", {})
    protocol = VectorProtocol(tmp_path)
    write_table(tmp_path / "blind.tsv", "model test", [trial[:2] for trial in protocol.trials])
    sets = {"women": {"where": "gender = 'f'"}, "blind": {"trials": str(tmp_path / "blind.tsv")}}
    run = protocol.run({"cosine": {"model": "cosine"}, "svm": {}}, sets=sets, options={"report": not studied_later})
    with opened(browser, evalframe.hard(run, progress=False) if studied_later else run, 390) as page:
        assert len(rows_of(page, "without-list-women")) == 2 * studied_later
        assert rows_of(page, "by-list")[0][2].startswith(f"{100 * run.figures('cosine', 'women')['eer']:.3f} / ")
        assert ["where", "gender = 'f'"] in rows_of(page, "protocol-women")
        assert ["cosine", "vectors: kind = file, path = [vectors.ark]"] in rows_of(page, "settings-blind")
        assert "without labels" in page.inner_text("main")
        assert str(tmp_path) not in page.content()
