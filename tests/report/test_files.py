"""The tables and figures beside the page, and what writing does to a folder."""

from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.collections import LineCollection

from multibrain_server.analyses import read_results
from multibrain_server.analyses.prediction.report import CONTENTS, figures
from multibrain_server.output import write_outcome
from multibrain_server.report import cells, drawing
from multibrain_server.results import Outcome


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.slow
def test_scores_are_written_unrounded(ages):
    for row in ages.csv("scores") + ages.csv("scores_by_site"):
        scores = ages.results.methods[row["method"]]
        scores = scores.sites[row["site"]] if "site" in row else scores
        for name in "people", "mae", "r", "coverage", "width":
            assert (float(row[name]) if row[name] else None) == getattr(scores, name)
    assert len(ages.csv("scores_by_site")) == 2 * 20


@pytest.mark.slow
def test_every_pair_of_methods_has_its_difference(clinics):
    rows, methods = clinics.csv("differences"), clinics.results.methods
    assert len(rows) == 3
    for row, each in zip(rows, clinics.results.differences, strict=True):
        loss = methods[row["method"]].brier - methods[row["against"]].brier
        assert float(row["difference"]) == pytest.approx(loss)
        assert (float(row["people_lower"]), float(row["people_upper"])) == each.over_people
        assert (float(row["sites_lower"]), float(row["sites_upper"])) == each.over_sites


def test_the_roc_table_averages_to_the_auc(clinics):
    rows = [row for row in clinics.csv("roc") if row["method"] == "pooled"]
    assert {row["class"] for row in rows} == {"patient"}
    area = np.mean([float(row["specificity"]) for row in rows])
    assert area == pytest.approx(clinics.results.methods["pooled"].auc, abs=0.02)


def test_every_effect_is_written(ages):
    rows = [
        {k: v if k in ("feature", "term") else float(v) for k, v in row.items()}
        for row in ages.csv("effects")
    ]
    assert rows == [dict(effect) for effect in ages.results.effects]


@pytest.mark.slow
def test_site_differences_are_written_for_both_stages(awkward):
    rows, found = awkward.csv("site_differences"), awkward.results.site_differences
    assert len(rows) == 2 * 3
    for row in rows:
        test = getattr(found, row["stage"])[row["site"].removeprefix("'")]
        assert (float(row["mmd"]), float(row["p"])) == (test.mmd, test.p)
        assert row["differs"] == str(test.differs)


def test_withheld_cells_say_so_and_absent_ones_are_empty(clinics):
    by_site = {r["site"]: r for r in clinics.csv("scores_by_site") if r["method"] == "pooled"}
    assert by_site["rare"]["specificity"] == "withheld"
    assert by_site["ward"]["specificity"] == ""
    people = {(r["site"], r["variable"], r["level"]): r for r in clinics.csv("demographics")}
    assert people["rare", "diagnosis", ""]["people"] == "withheld"
    assert int(people["ward", "diagnosis", "patient"]["people"]) == len(clinics.frames["ward"])
    assert float(people["c", "age", ""]["sd"]) == pytest.approx(clinics.frames["c"].age.std())
    flow = {(row["site"], row["step"]): row["count"] for row in clinics.csv("flow")}
    assert (flow["a", "no label"], flow["b", "no label"]) == ("12", "withheld")


def test_no_cell_is_a_formula(awkward):
    assert "'=1+1" in {row["site"] for row in awkward.csv("flow")}
    for path in awkward.folder.glob("tables/*.csv"):
        for row in awkward.csv(path.stem):
            assert not [cell for cell in (*row, *row.values()) if cell.startswith(("=", "@", "+"))]


def test_the_saved_figures_are_those_of_the_page(report):
    page = (report.folder / "report.html").read_text(encoding="utf-8")
    saved = [path.read_text(encoding="utf-8") for path in report.folder.glob("figures/*.svg")]
    assert len(saved) == len(report.page.select("svg")) >= 4
    for svg in saved:
        assert svg in page
        assert ElementTree.fromstring(svg).tag == "{http://www.w3.org/2000/svg}svg"


def test_a_sites_error_is_drawn_on_the_row_of_its_name(ages):
    (axes,) = figures.error_by_site(ages.results).axes
    names = {text.get_position()[1]: text.get_text() for text in axes.texts}
    assert [line.get_label() for line in axes.lines] == ["pooled", "mean"]
    for line in axes.lines:
        sites = ages.results.methods[line.get_label()].sites
        drawn = {names[y]: x for x, y in line.get_xydata()}
        assert drawn == {f"{site} (25)": scores.mae for site, scores in sites.items()}


def test_an_effects_interval_is_drawn_on_the_scale_of_its_size(clinics):
    (axes,) = figures.effects(clinics.results).axes
    names = {text.get_position()[1]: text.get_text() for text in axes.texts}
    _, *intervals = axes.findobj(LineCollection)
    drawn = {names[a[1]]: (a[0], b[0]) for each in intervals for a, b in each.get_segments()}
    for effect in clinics.results.effects:
        lower, upper = drawn[effect.feature]
        assert (lower + upper) / 2 == pytest.approx(effect.size)
        assert upper / lower == pytest.approx(effect.upper / effect.lower)


def test_a_roc_curve_has_the_area_of_its_auc(clinics):
    (axes,) = figures.roc(clinics.results).axes
    assert len(axes.lines) == 3
    for line in axes.lines:
        auc = clinics.results.methods[line.get_label()].auc
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(auc, abs=0.03)


def test_a_label_is_one_short_line_that_keeps_both_ends():
    assert drawing.label("a\x00b\nc") == "a b c"
    label = drawing.label(f"lh_{'x' * 200}_volume")
    assert (label[:3], label[-7:], len(label)) == ("lh_", "_volume", drawing.LONGEST_LABEL)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (1035.0, "1,035"), (-0.04567, "−0.0457"), (0.09999, "0.100"), (3e-9, "3.00e−09")],
)
def test_numbers_keep_three_digits(value, text):
    assert cells.rounded(value) == text


@pytest.mark.slow
def test_results_json_gives_the_same_report_whatever_the_users_matplotlibrc(clinics):
    stored = read_results((clinics.folder / "results.json").read_bytes())
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        page = CONTENTS.render(stored).page
        assert matplotlib.rcParams["lines.linewidth"] == 9
    assert page.encode() == (clinics.folder / "report.html").read_bytes()


@pytest.mark.slow
def test_an_earlier_studys_files_go_and_the_users_own_stay(ages, clinics, tmp_path):
    write_outcome(clinics.outcome, tmp_path)
    own = dict.fromkeys(("figures/a.svg", "tables/b.csv", "models/c.npz", "d.html"), b"mine")
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    assert {"figures/roc.svg", "tables/roc.csv", "models/covariates.npz"} <= set(contents(tmp_path))
    write_outcome(ages.outcome, tmp_path)
    assert contents(tmp_path) == contents(ages.folder) | own


@pytest.mark.slow
def test_a_failure_to_render_overwrites_nothing(ages, clinics, tmp_path):
    write_outcome(ages.outcome, tmp_path)
    broken = clinics.results.replace(verdict=clinics.results.verdict.replace(method="absent"))
    with pytest.raises(KeyError):
        write_outcome(Outcome(broken, clinics.outcome.models), tmp_path)
    assert contents(tmp_path) == contents(ages.folder)
