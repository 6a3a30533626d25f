"""The normative model against generated truth, a refit without each person, and closed forms."""

import numpy as np
import pandas as pd
import pytest
from helpers import multibrain, run
from imaging import Imaged, run_folders, volume
from neighbours import assert_protected, changed
from scipy import integrate, stats

from multibrain_client.analyses import normative
from multibrain_client.analyses.normative.scoring import Scorer
from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError
from multibrain_core.numerics.normative.calibration import Predictive
from multibrain_core.numerics.normative.skew import skewed, skewness
from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.schema import Study
from multibrain_simulations.volumes import Brains

FEATURES = [f"r{number}_thickness" for number in range(8)]
SKEW, ATROPHY = 0.3, 0.6


def norm_study(**settings):
    usual = {"analysis": "normative", "features": ["*_thickness"], "terms": ["spline(age)", "sex"]}
    return Study(**usual | {"reference": {"diagnosis": "control"}, "release": "exact"} | settings)


def truth(age):
    """The mean and spread, of which the second doubles from 20 to 80."""
    return 3 - 0.0001 * age**2, 0.15 * 2 ** ((age - 50) / 60)


def people(name, count, seed, offset=0.0, patients=0.3, visits=1):
    """Patients are older, which bends a curve that is fitted on everyone."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, count)
    ill = rng.random(count) < 2 * patients * (age - 20) / 60
    own, tables = rng.normal(size=(count, len(FEATURES))), []
    for visit in range(visits):
        u = own if visits == 1 else 0.9 * own + 0.19**0.5 * rng.normal(size=own.shape)
        mean, spread = truth(age[:, None] + visit)
        x = mean + offset + spread * skewed(u, np.array(SKEW)) - ATROPHY * ill[:, None]
        columns = {
            "subject": [f"{name}{number:04}" for number in range(count)],
            **({"session": visit + 1} if visits > 1 else {}),
            "age": age + visit,
            "sex": np.resize(["F", "M"], count),
            "diagnosis": np.where(ill, "patient", "control"),
        }
        tables.append(pd.DataFrame(columns | dict(zip(FEATURES, x.T, strict=True))))
    return pd.concat(tables, ignore_index=True)


def consortium(count, **settings):
    offsets = {"a": -0.1, "b": 0.0, "c": 0.1}
    return {
        site: people(site, count, seed, offset, **settings)
        for seed, (site, offset) in enumerate(offsets.items())
    }


def written(finished, site, name="deviations"):
    return pd.read_csv(finished.folder / "sites" / site / f"{name}.csv", index_col="subject")


def calibrated(model, table):
    return Scorer.of(model, read_frame(table, model.study, "clinic", everyone=True)).calibrated()


def z_scores(model, table):
    return np.vstack([each.z for each in calibrated(model, table).scores()])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return run(norm_study(), consortium(500), tmp_path_factory.mktemp("norm"))


def test_the_predictive_density_centiles_and_z_scores_agree():
    own = Predictive(*map(np.array, (2.0, 0.5, 0.4, 9.0)))
    mass = integrate.quad(lambda x: np.exp(own.log_density(x)), -50, own.centile(0.8))[0]
    assert mass == pytest.approx(0.8, abs=1e-5)
    assert own.z(own.centile(0.8)) == pytest.approx(stats.norm.ppf(0.8))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["exact", "protected"])
def test_the_curves_are_those_of_the_reference_people(release, fitted, tmp_path):
    if release == "protected":
        fitted = run(norm_study(release=release), consortium(500), tmp_path)
    chart = fitted.results.chart
    mean, spread = truth(np.array(chart.points))
    lowest, _, median, _, highest = np.mean([each.centiles for each in chart.curves], axis=0)
    # A fit on everyone would be off by 0.36 at 80.
    error = np.abs(median - mean - spread * skewed(0, np.array(SKEW))).max()
    assert error < (0.06 if release == "exact" else 0.12)
    assert fitted.results.reference_people == pytest.approx(1050, rel=0.05)
    if release == "exact":
        ends = skewed(stats.norm.ppf([0.025, 0.975]), np.array(SKEW))
        assert highest - lowest == pytest.approx(np.ptp(ends) * spread, rel=0.12)
        found = np.mean([each.skewness for each in fitted.results.norms])
        assert found == pytest.approx(skewness(np.array(SKEW)), abs=0.15)
    table, z = consortium(500)["a"], written(fitted, "a").to_numpy()
    controls = (table.diagnosis == "control").to_numpy()
    assert z[controls].std() == pytest.approx(1, abs=0.06)
    assert z[controls & (table.age > 60)].mean() == pytest.approx(0, abs=0.15)
    assert z[~controls].mean() < -2


@pytest.mark.slow
def test_a_reference_persons_score_is_that_of_a_study_without_them(tmp_path):
    tables, study = consortium(30, patients=0), norm_study(terms=["age", "sex"])
    tables["a"].loc[0, ["age", *FEATURES[:2]]] = 95, 2.6, 1.6
    whole, rest = (
        run(study, tables | {"a": tables["a"][first:]}, tmp_path, OPEN) for first in (0, 1)
    )
    own, model = (each.outcome.models["normative"] for each in (whole, rest))
    # Nobody is left out of the spread's curve, the skew or the priors.
    shape = {name: getattr(own.fitted.norm, name) for name in ("spread_slopes", "skew", "spread")}
    model = model.replace(fitted=model.fitted.replace(norm=model.fitted.norm.replace(**shape)))
    outside = z_scores(calibrated(model, tables["a"][1:]).file, tables["a"][:1])[0]
    assert written(whole, "a").iloc[0].to_numpy() == pytest.approx(outside, abs=0.1, rel=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("controls", [2, 5, 25])
def test_few_controls_give_cautious_scores_and_not_wrong_ones(controls, fitted):
    scores = []
    for seed in range(12):
        clinic = people("n", controls + 40, 100 + seed, offset=0.4, patients=0)
        model = calibrated(fitted.outcome.models["normative"], clinic[:controls]).file
        scores.append(z_scores(model, clinic[controls:]))
    assert 0.02 < np.mean(np.abs(scores) > 1.96) < 0.075


@pytest.mark.slow
@pytest.mark.parametrize("release", ["exact", "protected"])
def test_change_scores_are_standard_and_show_a_sudden_loss(release, tmp_path):
    tables = consortium(80, visits=2, patients=0.15)
    clinic = people("n", 1, 9, patients=0, visits=2)
    clinic.loc[1, FEATURES[0]] -= 0.7
    finished = run(norm_study(visit="all", release=release), tables, tmp_path)
    found = written(finished, "b", "changes")
    assert found[["since", "session"]].to_numpy().tolist() == [[1, 2]] * 80
    assert found[FEATURES].to_numpy().std() == pytest.approx(1, abs=0.12)
    model = calibrated(finished.outcome.models["normative"], people("c", 20, 8, patients=0)).file
    (scored,) = calibrated(model, clinic).scores()
    assert scored.change[1, 0] < -2.5 < scored.change[1, 1:].min()


@pytest.mark.slow
def test_a_clinic_calibrates_once_and_then_scores_one_patient(fitted, tmp_path):
    fitted.outcome.models["normative"].save(model := tmp_path / "normative.npz")
    clinic = people("n", 26, 7, offset=0.3, patients=0)
    clinic.loc[25, ["diagnosis", FEATURES[3]]] = "never seen", 1.2
    clinic["subject"] = "<b>/" + clinic.subject
    tables = {"controls": clinic[:25], "both": clinic, "one": clinic[25:].drop(columns="diagnosis")}
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)

    def predict(model, name, *more, status=0):
        out = tmp_path / "out" / f"{model.stem}-{name}.csv"
        said = multibrain(
            "predict", model, tmp_path / f"{name}.csv", "--out", out, *more, status=status
        )
        return said if status else pd.read_csv(out, index_col="subject")

    own = predict(model, "controls", "--save-adapted", saved := tmp_path / "clinic.npz")
    one, both = predict(saved, "one"), predict(model, "both")
    pd.testing.assert_frame_equal(pd.concat([own, one]), both)
    pd.testing.assert_frame_equal(predict(saved, "both"), both)
    assert one[FEATURES[3]].item() < -3.5
    centiles = pd.read_csv(tmp_path / "out/clinic-one-centiles.csv", index_col="subject")
    assert centiles.to_numpy() == pytest.approx(100 * stats.norm.cdf(one), abs=0.01)
    (page,) = (path.read_text() for path in (tmp_path / "out/clinic-one-pages").iterdir())
    assert "&lt;b&gt;/n0025" in page
    assert "25 reference people" in page
    assert page.index(FEATURES[3]) == min(map(page.index, FEATURES))
    assert "no reference people" in predict(
        model, "one", "--save-adapted", tmp_path / "x", status=2
    )


@pytest.mark.slow
def test_missing_values_get_empty_cells_and_leave_the_rest_alone(fitted, tmp_path):
    tables = consortium(500)
    tables["a"].loc[:2, FEATURES[0]] = tables["a"].loc[3, "age"] = np.nan
    tables["b"] = tables["b"].drop(columns=FEATURES[1])
    finished = run(norm_study(), tables, tmp_path)
    z = written(finished, "a")
    assert z.isna().sum().tolist() == [4, *[1] * 7]
    assert written(finished, "b")[FEATURES[1]].isna().all()
    assert (z - written(fitted, "a")).abs().mean().max() < 0.08


@pytest.mark.slow
def test_voxels_get_the_scores_of_the_same_numbers_as_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(normative, "MOST_PAGES", 1)
    imaged = Imaged.of(Brains((6, 7, 6), atrophy=0.2), (30, 30, 30))
    data, settings = imaged.write(tmp_path / "data"), {"terms": ["age", "sex"]}
    finished = run_folders(norm_study(features="images", **settings), data)
    used = volume(finished.folder / "maps/mask.nii") > 0
    names = [f"v{number:06}" for number in np.flatnonzero(used)]
    table = written(run(norm_study(features=names, **settings), imaged.tables(), tmp_path), "site0")
    out = tmp_path / "offline/z.csv"
    multibrain(
        "predict",
        finished.folder / "sites/site0/models/normative.npz",
        data / "site0",
        "--out",
        out,
    )
    for subject in table.index[:3]:
        z = volume(finished.folder / f"sites/site0/deviations/{subject}-z.nii")
        assert z[[int(name[1:]) for name in table]] == pytest.approx(
            [*table.loc[subject]], abs=0.03
        )
        assert volume(out.parent / f"z-maps/{subject}-z.nii") == pytest.approx(z)
    assert "data:image/png" in next(out.parent.glob("z-pages/*.html")).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("visits", [1, 2])
def test_one_persons_diagnosis_shows_only_through_the_noise(visits, tmp_path):
    tables = consortium(40, visits=visits)
    tables["c"]["diagnosis"] = "patient"
    study = norm_study(release="protected", visit="all" if visits > 1 else "first")
    assert_protected(study, tables, changed(tables, "c", row=0, diagnosis="control"), tmp_path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"terms": [], "reference": None}, "'terms' is missing"),
        ({"target": "iq"}, "use 'reference'"),
        ({"release": "protected", "terms": ["diagnosis"], "reference": None}, "as a term"),
        ({"release": "protected", "features": "images"}, "at every voxel"),
        ({"release": "protected", "reference": {"diagnosis": ["a", "b"]}}, "is one level"),
    ],
)
def test_a_study_that_cannot_run_is_refused_with_the_remedy(settings, words):
    with pytest.raises(ValueError, match=words):
        norm_study(**settings)


@pytest.mark.slow
def test_too_few_people_are_refused_before_any_total_of_features(tmp_path):
    with pytest.raises(InputError, match="needs 51 people"):
        run(norm_study(reference=None, terms=["spline(age)"]), consortium(15), tmp_path)
