"""What the page says, held against the results and the sites' own rows."""

import re

import pandas as pd

from multibrain_core import __version__
from multibrain_core.privacy.policy import OPEN
from multibrain_core.statistics.catalogue import DESCRIPTIONS
from multibrain_server.analyses.prediction.report import CONTENTS
from multibrain_server.analyses.prediction.results import MethodResult


def numbers(text):
    found = re.findall(r"−?\d[\d,]*\.?\d*", text)
    return [float(each.replace("−", "-").replace(",", "")) for each in found]


def shows(text, *values):
    """Whether these are the text's numbers, to the decimal places that it gives."""
    decimals = re.search(r"\.(\d+)", text)
    places = len(decimals[1]) if decimals else 0
    scale = 100 if "%" in text else 1
    return numbers(text) == [round(scale * value, places) for value in values]


def sections(report):
    return {section["id"] for section in report.page.select("section")}


def test_it_opens_with_the_verdict_and_then_the_caveats(report):
    expected = " ".join([report.results.verdict.sentence, *CONTENTS.all_caveats(report.results)])
    assert report.text("header #answer") == expected


def test_the_contents_lead_to_each_section(report):
    assert {link["href"] for link in report.page.select("a")} == {f"#{s}" for s in sections(report)}


def test_sections_that_do_not_apply_are_left_out(ages, clinics):
    assert sections(ages) < sections(clinics)
    assert sections(clinics) - sections(ages) == {"roc", "set-aside", "protection"}
    assert "processing" not in sections(ages)
    assert "What the scans add" not in ages.text("#comparison")


def test_methods_are_ranked_with_their_scores_and_hashes(ages):
    table = ages.shown("comparison")
    assert list(table) == ["pooled", "mean"]
    pooled, row = ages.results.methods["pooled"], table["pooled"]
    assert shows(row["Mean absolute error"], pooled.mae)
    assert shows(row["r"], pooled.r)
    assert shows(row["Coverage"], pooled.coverage)
    assert shows(row["Interval width"], pooled.width)
    assert table["mean"]["r"] == "–"
    assert pooled.sha256 in ages.text(".models")
    assert "penalty" in ages.text(".models")


def test_differences_are_from_the_method_of_the_verdict_whichever_way_they_run(ages, tmp_path):
    (difference,) = ages.results.differences
    row = ages.shown("comparison", 1)["mean"]
    assert shows(row["Difference"], difference.estimate)
    assert shows(row["95% interval over people"], *difference.over_people)
    assert shows(row["95% interval over sites"], *difference.over_sites)

    verdict = ages.results.verdict.replace(method="mean")
    row = ages.changed(tmp_path, verdict=verdict).shown("comparison", 1)["pooled"]
    lower, upper = difference.over_sites
    assert shows(row["Difference"], -difference.estimate)
    assert shows(row["95% interval over sites"], -upper, -lower)


def test_the_gain_is_over_the_covariates_alone(clinics):
    methods, table = clinics.results.methods, clinics.shown("comparison", 2)
    assert list(table) == ["pooled"]
    assert shows(table["pooled"]["Gain"], methods["covariates"].brier - methods["pooled"].brier)


def test_a_study_in_which_all_but_mean_failed_still_has_its_report(ages, tmp_path):
    methods = ages.results.methods | {"pooled": MethodResult(failure="it ran <out> of steps")}
    verdict = ages.results.verdict.replace(method="mean", beats_mean=False)
    failed = ages.changed(tmp_path, methods=methods, differences=(), verdict=verdict)
    assert "pooled Failed: it ran <out> of steps." in failed.text("#comparison table")
    assert "pooled failed" in failed.text("#paragraph")
    assert "Paired differences" not in failed.text("#comparison")
    assert failed.csv("scores")[-1]["failure"] == "it ran <out> of steps"


def test_each_site_has_each_methods_error(report):
    table = report.shown("errors")
    for name, method in report.results.ranked.items():
        assert list(table) == list(method.sites)
        assert all(shows(table[site][name], own.loss) for site, own in method.sites.items())


def test_calibration_of_classes_gives_each_methods_slope(ages, clinics):
    (own,) = clinics.results.methods["pooled"].calibration.values()
    assert clinics.shown("calibration")["pooled"]["Slope"] == f"{own.slope:.2f}"
    assert "Slope" not in ages.text("#calibration")


def test_calibration_gives_the_range_over_sites(ages):
    coverages = [site.coverage for site in ages.results.methods["pooled"].sites.values()]
    row = ages.shown("calibration")["pooled"]
    assert shows(row["Lowest at a site"], min(coverages))
    assert shows(row["Highest at a site"], max(coverages))


def test_a_site_of_patients_has_sensitivity_alone(clinics):
    sites, table = clinics.results.methods["pooled"].sites, clinics.shown("roc")
    assert shows(table["ward"]["Sensitivity"], sites["ward"].sensitivity)
    assert [table["ward"][key] for key in ("Specificity", "AUC", "Balanced accuracy")] == ["–"] * 3
    assert shows(table["a"]["Specificity"], sites["a"].specificity)


def test_a_site_with_three_patients_has_its_cells_withheld(clinics):
    row = clinics.shown("roc")["rare"]
    assert row["Sensitivity"] == row["Specificity"] == row["AUC"] == "withheld"
    assert clinics.shown("demographics")["rare"]["diagnosis: control / patient"] == "withheld"
    assert clinics.shown("demographics")["All"]["diagnosis: control / patient"] == "withheld"


def test_three_classes_have_a_curve_and_a_sensitivity_each(awkward):
    row = awkward.shown("roc")["All"]
    recall = awkward.results.methods[awkward.results.verdict.method].recall
    for level in awkward.results.study.classes:
        assert shows(row[f"Sensitivity for {level}"], recall[level])
        assert f"{level} against the rest" in awkward.text("#roc svg")


def test_demographics_are_those_of_the_sites_rows(clinics):
    labelled = {
        site: frame.dropna()
        for site, frame in clinics.frames.items()
        if site not in ("new", "tiny")
    }
    labelled["All"] = pd.concat(labelled.values())
    table = clinics.shown("demographics")
    assert set(table) == set(labelled)
    for site, rows in labelled.items():
        assert shows(table[site]["People"], len(rows))
        assert shows(table[site]["age, mean (SD)"], rows.age.mean(), rows.age.std())
        assert shows(table[site]["sex: f / m"], sum(rows.sex == "F"), sum(rows.sex == "M"))


def test_the_flow_accounts_for_every_row_that_it_may(clinics):
    table = {site: list(row.values())[1:] for site, row in clinics.shown("flow").items()}
    assert table["a"] == ["150", "12", "138"]
    assert table["b"] == ["withheld", "withheld", "138"]
    assert table["new"] == ["30", "0", "30"]
    assert table["tiny"] == ["withheld"] * 3


def test_declared_processing_is_shown_by_site(ages, tmp_path):
    sites = dict(ages.results.sites)
    sites["site00"] = sites["site00"].replace(processing={"FreeSurfer": "<7.4>"})
    table = ages.changed(tmp_path, sites=sites).shown("processing")
    assert table["site00"] == {"FreeSurfer": "<7.4>"}
    assert table["site01"] == {"FreeSurfer": "not declared"}


def test_site_differences_are_shown_before_and_after_combat(awkward):
    found, table = awkward.results.site_differences, awkward.shown("site-differences")
    assert set(table) == set(awkward.frames)
    for suffix, tests in {"": found.before, " after": found.after}.items():
        for site, test in tests.items():
            assert shows(table[site][f"MMD²{suffix}"], test.mmd)
            assert table[site][f"Differs{suffix}"] == ("yes" if test.differs else "no")
    counts = [sum(test.differs for test in tests.values()) for tests in (found.before, found.after)]
    assert counts[0] > counts[1]
    assert [
        numbers(each.text)[0] for each in awkward.page.select("#site-differences strong")
    ] == counts


def test_site_differences_need_no_combat_and_may_be_absent(clinics, tmp_path):
    assert list(clinics.shown("site-differences")["new"]) == ["MMD²", "p", "Differs"]
    assert "site-differences" not in sections(clinics.changed(tmp_path, site_differences=None))


def test_the_strongest_effects_are_shown_and_all_are_counted(ages):
    effects, table = sorted(ages.results.effects, key=lambda e: e.p), ages.shown("effects")
    assert list(table) == [effect.feature for effect in effects[:20]]
    for effect in effects[:20]:
        assert shows(table[effect.feature]["Estimate"], effect.estimate)
        assert shows(table[effect.feature]["95% interval"], effect.lower, effect.upper)
        assert shows(table[effect.feature]["Size"], effect.size)
    assert f"{sum(effect.q < 0.05 for effect in effects)} of 24 features" in ages.text("#effects")


def test_a_column_set_aside_is_named_with_the_reason(clinics):
    ((name, reason),) = clinics.results.set_aside.items()
    assert f"{reason}. {name}" in clinics.text("#set-aside").lower()


def test_every_site_is_in_its_group(ages):
    for group, row in enumerate(ages.shown("groups").values()):
        members = [name for name, site in ages.results.sites.items() if site.groups == (group,)]
        assert row == {"Sites": ", ".join(members), "People": str(25 * len(members))}


def test_every_release_is_described_and_counted(report):
    table = report.shown("released")
    for kind, count in report.results.released.items():
        assert shows(table[f"{DESCRIPTIONS[kind]} {kind}"]["Numbers"], count)


def test_lifted_rules_are_not_claimed(ages, tmp_path):
    assert "minimum number of people" in ages.text("main")
    assert "minimum number of people" not in ages.changed(tmp_path, policy=OPEN).text("main")


def test_the_methods_paragraph_follows_the_study(clinics, tmp_path):
    paragraph = clinics.text("blockquote")
    assert f"MULTIBRAIN {__version__}" in paragraph
    assert "random seed 417" in paragraph
    assert "from 10 features, with age and sex as covariates, in" in paragraph
    assert "chosen after seeing" in paragraph

    study = type(clinics.results.study)(
        **dict(clinics.results.study)
        | {"covariates": (), "adjust_for": ("age",), "reference": "control"}
        | {"include": {"age": {"min": 55}, "qc": ["good", "fair"]}, "validation": {"labels": 5}}
    )
    verdict = clinics.results.verdict.replace(named_beforehand=True)
    paragraph = clinics.changed(tmp_path, study=study, verdict=verdict).text("blockquote")
    assert "age was at least 55 and qc was good or fair." in paragraph
    assert "inside each fold, by slopes within scanners, as fitted on class control." in paragraph
    assert "at most 5 labels" in paragraph
    assert "chosen after seeing" not in paragraph


def test_users_text_stays_text(awkward):
    assert not awkward.page.select("script, b, i, u")
    assert awkward.text("h1") == awkward.text("title") == awkward.results.study.title
    for site in awkward.frames:
        assert site in awkward.shown("demographics")
        assert site in awkward.text("#errors svg")
    assert any("$" in effect.feature for effect in awkward.results.effects)
    assert all(effect.feature in awkward.text("#effects svg") for effect in awkward.results.effects)


def test_the_page_refers_to_nothing_outside_itself(report):
    assert not report.page.select("script, img, image, iframe, object, embed, form")
    tags = report.page.find_all()
    ids = [tag["id"] for tag in tags if tag.has_attr("id")]
    assert len(ids) == len(set(ids))
    links = [tag[key] for tag in tags for key in ("href", "xlink:href", "src") if tag.has_attr(key)]
    links += re.findall(r"url\((.*?)\)", str(report.page))
    assert set(links) <= {"data:,", *(f"#{each}" for each in ids)}
    assert "@import" not in str(report.page)


def test_no_subject_is_named(clinics):
    content = b"".join(path.read_bytes() for path in clinics.folder.rglob("*.*"))
    subjects = pd.concat(clinics.frames.values()).subject
    assert not [subject for subject in subjects if subject.encode() in content]
