import re
from dataclasses import replace
from itertools import combinations, pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib import style
from matplotlib.axis import Axis
from matplotlib.image import imread
from scipy.special import expit, logit, ndtr, ndtri

from evalframe.report.canvas import PAPER_STYLE
from evalframe.report.hard_plots import HARD_PLOTS
from evalframe.report.plots import PLOTS, Curves, OperatingPoint, save_plot
from evalframe.report.sweep_plots import sweep_figure


@pytest.fixture(autouse=True)
def paper_style():
    with style.context(PAPER_STYLE):
        yield


def curves_of(targets, nontargets, priors=(0.05, 0.01)):
    def rates(thresholds):
        miss = np.searchsorted(np.sort(targets), thresholds) / len(targets)
        return miss, 1 - np.searchsorted(np.sort(nontargets), thresholds) / len(nontargets)

    def error(log_odds, miss, false_alarm):
        return (expit(log_odds) * miss + expit(-log_odds) * false_alarm) / expit(-abs(log_odds))

    thresholds = np.r_[np.union1d(targets, nontargets), np.inf]
    miss, false_alarm = rates(thresholds)
    equal = abs(miss - false_alarm).argmin()
    points = []
    for prior in priors:
        best = error(logit(prior), miss, false_alarm).argmin()
        points.append(OperatingPoint("minimum", prior, logit(prior), miss[best], false_alarm[best]))
        points.append(OperatingPoint("actual", prior, logit(prior), *rates(-logit(prior))))
    edges, grid = np.linspace(thresholds[0], thresholds[-2], 81), np.linspace(-10, 10, 101)
    return Curves(
        eer=(miss[equal] + false_alarm[equal]) / 2,
        threshold=thresholds[equal],
        miss=miss,
        false_alarm=false_alarm,
        points=points,
        edges=edges,
        target_shares=np.histogram(targets, edges)[0] / len(targets),
        nontarget_shares=np.histogram(nontargets, edges)[0] / len(nontargets),
        log_odds=grid,
        actual_error=error(grid, *rates(-grid)),
        minimum_error=error(grid[:, None], miss, false_alarm).min(axis=1),
    )


def simulated(eer=0.05, trials=2000):
    """Calibrated Gaussian scores."""
    spread = -2 * ndtri(eer)
    noise = spread * np.random.default_rng(0).normal(size=(2, trials))
    return curves_of(noise[0] + spread**2 / 2, noise[1] - spread**2 / 2)


def legend_texts(figure):
    return [" ".join(text.get_text().split()) for legend in figure.legends for text in legend.get_texts()]


def markers(axes):
    return [line for line in axes.lines if len(line.get_xdata()) == 1]


def test_det_draws_the_rates_and_operating_points_as_normal_deviates():
    curves = simulated(trials=10_000)
    curves = replace(curves, points=[*curves.points, OperatingPoint("decisions", 0.05, logit(0.05), 0.1, 0.02)])
    figure = PLOTS["det"]({"a": curves})
    (axes,) = figure.axes
    diagonal, line = axes.lines[:2]
    assert np.array_equal(*diagonal.get_data())
    drawn = {tuple(place) for place in ndtr(line.get_xydata()).round(6)}
    assert drawn >= {tuple(place) for place in np.c_[curves.false_alarm, curves.miss].round(6)}
    marked = sorted(tuple(ndtr(marker.get_xydata()[0])) for marker in markers(axes))
    assert np.allclose(marked, sorted((point.false_alarm, point.miss) for point in curves.points))
    assert len({(marker.get_marker(), marker.get_fillstyle()) for marker in markers(axes)}) == 5
    assert np.allclose([float(label.get_text()) for label in axes.get_xticklabels()], 100 * ndtr(axes.get_xticks()))
    assert {f"a (EER {curves.eer:.2%})", "minDCF, P(tar) 0.01", "Decisions"} <= set(legend_texts(figure))


@pytest.mark.parametrize("eer", [0.002, 0.05, 0.45])
def test_det_limits_follow_the_data_and_tick_labels_stay_apart(eer):
    (axes,) = PLOTS["det"]({"a": simulated(eer)}).axes
    low, high = axes.get_xlim()
    assert low + 0.5 < ndtri(eer) < high - 0.5
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert len(boxes) >= 4
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_an_actual_point_off_the_axes_is_named_and_does_not_stretch_them():
    plain = replace(simulated(), points=[])
    far = replace(plain, points=[OperatingPoint("actual", 0.01, logit(0.01), 0.999, 1e-6)])
    figure = PLOTS["det"]({"a": far})
    assert figure.axes[0].axis() == PLOTS["det"]({"a": plain}).axes[0].axis()
    assert "actDCF, P(tar) 0.01 (off the axes)" in legend_texts(figure)


def test_roc_joins_few_points_by_lines_that_are_straight_in_the_rates():
    curves = replace(simulated(), miss=np.array([0, 0.2, 1]), false_alarm=np.array([1, 0.1, 0]))
    (axes,) = PLOTS["roc"]({"a": curves}).axes
    false_alarm, hit = axes.lines[0].get_data()
    assert axes.get_xscale() == "log"
    assert false_alarm.min() <= axes.get_xlim()[0]
    assert np.allclose(hit, np.interp(false_alarm, [0, 10, 100], [0, 80, 100]))
    assert np.allclose(axes.lines[-1].get_xdata(), np.outer([0.1, 1, 10], range(2, 10)).ravel())


def test_scores_get_a_panel_of_densities_for_each_system():
    systems = {"a": simulated(0.01), "b": simulated(0.2)}
    for axes, curves in zip(PLOTS["scores"](systems).axes, systems.values(), strict=True):
        for patch, shares in zip(axes.patches, (curves.nontarget_shares, curves.target_shares), strict=True):
            density, edges, _ = patch.get_data()
            assert np.allclose(density * np.diff(edges), shares)
        assert axes.lines[0].get_xdata()[0] == curves.threshold


def test_scores_show_the_threshold_of_hard_trials_where_a_system_has_one():
    curves = simulated(trials=200)
    figure = PLOTS["scores"]({"a": replace(curves, hard_threshold=4.5), "fusion": curves})
    lines = [[line.get_xdata()[0] for line in axes.lines] for axes in figure.axes]
    assert lines == [[curves.threshold, 4.5], [curves.threshold]]
    assert "Hard-trial threshold" in legend_texts(figure)


def test_the_overlap_is_written_in_its_cells_and_many_systems_get_a_colour_bar():
    (axes,) = HARD_PLOTS["overlap"]({"systems": ["a", "b"], "overlap": [[0.5, 0.1234], [0.1234, None]]}).axes
    assert [text.get_text() for text in axes.texts] == ["50.0", "12.3", "12.3", "-"]
    axes, _ = HARD_PLOTS["overlap"]({"systems": [f"s{at}" for at in range(48)], "overlap": np.eye(48) / 2}).axes
    assert axes.images[0].colorbar and not axes.texts
    assert all(
        left.x1 < right.x0 for left, right in pairwise(one.get_window_extent() for one in axes.get_xticklabels())
    )


def test_hard_counts_and_ratios_draw_their_entries():
    counts = [{"exactly": {"trials": found, "expected": by_chance}} for found, by_chance in ((99, 98), (0, 2), (1, 0))]
    (axes,) = HARD_PLOTS["hard-counts"]({"trials": 100, "counts": counts}).axes
    assert [bar.get_height() for bar in axes.patches] == [99, 0, 1]
    assert list(axes.lines[0].get_ydata()) == [98, 2, 0]
    ratios = [{"ratio": ratio, "eer": [0.1, 0.2 * ratio], "low": [0, 0], "high": [0.3, 0.5]} for ratio in (0.5, 2)]
    (axes,) = HARD_PLOTS["eer-ratio"]({"systems": ["a", "b"], "study": {"ratios": ratios}}).axes
    assert np.allclose(axes.lines[1].get_xydata(), [[0.5, 10], [2, 40]])


def test_bayes_error_shows_actual_minimum_and_the_costs():
    curves = simulated()
    curves.actual_error[:2] = np.inf, 1e300
    (axes,) = PLOTS["bayes-error"]({"a": curves}).axes
    actual, minimum, prior_alone, *costs = axes.lines
    assert (actual.get_linestyle(), minimum.get_linestyle()) == ("-", "--")
    assert np.array_equal(actual.get_ydata()[2:], curves.actual_error[2:])
    assert np.array_equal(minimum.get_ydata(), curves.minimum_error)
    assert list(prior_alone.get_ydata()) == [1, 1]
    assert np.allclose([line.get_xdata()[0] for line in costs], logit([0.01, 0.05]))
    assert axes.axis() == (-10, 10, 0, 1.2)


@pytest.mark.parametrize("kind", PLOTS)
def test_twelve_long_names_cover_nothing(kind):
    curves = simulated(trials=200)
    figure = PLOTS[kind]({f"{'resnet34_large_margin_' * 3}{number}": curves for number in range(12)})
    boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert figure.get_tightbbox().width < (7.2 if kind == "scores" else 3.6)


def awkward_systems(kind):
    names = [f"{'resnet34_large_margin_' * 3}{number}" for number in range(3)]
    if kind == "confusion":
        languages = ["a", "b", "a_language_with_a_long_name"]
        return {name: {"languages": languages, "tests": np.eye(3).tolist(), "out_of_set": [1, 0, 0]} for name in names}
    if kind == "overlap":
        return {"systems": names * 4, "overlap": np.eye(12) / 2}
    scores = 1e7 * np.random.default_rng(0).normal(size=(2, 50))
    return dict.fromkeys(names, curves_of(scores[0] + 1e7, scores[1]))


@pytest.mark.parametrize("kind", [*PLOTS, "confusion", "overlap"])
def test_each_axis_is_measured_once_and_nothing_is_cut_off(kind, tmp_path, monkeypatch):
    measured, measure = [], Axis.get_tightbbox
    monkeypatch.setattr(Axis, "get_tightbbox", lambda axis, *given: measured.append(axis) or measure(axis, *given))
    save_plot(kind, awkward_systems(kind), "A title", [tmp_path / "plot.png"])
    assert len(measured) == len(set(measured)) > 0
    monkeypatch.undo()
    figure, height, width = measured[0].figure, *imread(tmp_path / "plot.png").shape[:2]
    assert np.allclose([width, height], 200 * figure.get_tightbbox().padded(0.04).size, atol=3)
    boxes = [axes.get_tightbbox() for axes in figure.axes if axes.get_title()]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_sweep_of_many_named_values_draws_all_and_labels_a_few():
    points = [
        {"label": str(at), "point": {"list": f"n{at}"}, "eer": at, "ci": None, "chosen": False} for at in range(200)
    ]
    drawn = {"keys": ["list"], "lines": {"": points}, "figures": ["eer", "eer"], "joined": True}
    axes = sweep_figure(drawn).axes[1]
    assert np.array_equal(axes.lines[0].get_xydata(), [[at, 100 * at] for at in range(200)])
    assert [label.get_text() for label in axes.get_xticklabels()] == [f"n{at}" for at in axes.get_xticks()]
    assert 10 <= len(axes.get_xticks()) <= 20


def test_long_names_break_between_their_parts():
    (axes,) = PLOTS["scores"]({"resnet34_large_margin_finetuned_asnorm_qmf_epoch10": simulated(trials=200)}).axes
    assert axes.get_title().startswith("resnet34_large_margin_finetuned_asnorm_qmf_\nepoch10 (EER")


def test_a_system_keeps_its_colour():
    systems = dict.fromkeys("abc", simulated(trials=200))
    det, roc, bayes = (
        [handle.get_color() for handle in PLOTS[kind](systems).legends[0].legend_handles]
        for kind in ("det", "roc", "bayes-error")
    )
    assert det == roc == bayes
    assert len(set(det)) == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", PLOTS)
def test_perfect_scores_and_awkward_text_are_drawn_as_they_are(kind, tmp_path):
    perfect = curves_of(np.array([1.0, 2.0]), np.array([-2.0, -1.0]))
    path = tmp_path / "plot.svg"
    save_plot(kind, {r"_a $\bad{$": perfect}, r"$\worse{$", [path])  # neither would parse as math
    texts = re.findall("<!-- (.*) -->", path.read_text(encoding="utf-8"))
    assert r"$\worse{$" in texts
    assert any(text.startswith(r"_a $\bad{$") for text in texts)


@pytest.mark.parametrize("kind", PLOTS)
def test_files_repeat_whatever_the_date_and_the_users_settings(kind, tmp_path, monkeypatch):
    paths = [tmp_path / f"plot.{suffix}" for suffix in ("png", "svg", "pdf")]
    systems = {"a": simulated(trials=200)}
    save_plot(kind, systems, "", paths)
    png, svg, pdf = first = [path.read_bytes() for path in paths]
    assert png.startswith(b"\x89PNG") and svg.startswith(b"<?xml") and pdf.startswith(b"%PDF")
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert 3 * 200 < imread(paths[0]).shape[1] < 3.7 * 200

    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        settings = matplotlib.rcParams.copy()
        save_plot(kind, systems, "", paths)
        assert matplotlib.rcParams.copy() == settings
    assert [path.read_bytes() for path in paths] == first
