import numpy as np
import pandas as pd
import pytest

from multibrain import load_model, predict, run_study
from multibrain_core.errors import InputError
from multibrain_simulations.cohort import generate

AGE = {"target": "age", "features": "*_thickness", "methods": ["pooled", "hierarchical"]}


@pytest.fixture(scope="module")
def frame():
    tables = generate([70, 60, 80, 65], regions=8).tables
    return pd.concat((table.assign(site=site) for site, table in tables.items()), ignore_index=True)


@pytest.mark.slow
def test_a_study_on_a_frame_predicts_an_unlabelled_site_as_its_model_does(frame, tmp_path):
    new = frame.site == "site03"
    done = run_study(frame.assign(age=frame.age.mask(new)), out=tmp_path, **AGE)
    assert (tmp_path / "report.html").exists()
    assert done.scores.mae.idxmax() == "mean"
    assert set(done.validation.site) == {"site00", "site01", "site02"}
    again = done.predict(frame[new].drop(columns="age"), "hierarchical")
    live = done.predictions.query("method == 'hierarchical'")
    np.testing.assert_allclose(again.prediction, live.prediction)

    written = {path.stem: pd.read_csv(path) for path in tmp_path.glob("tables/*.csv")}
    assert set(done.tables) == {*written, "validation", "predictions"}
    np.testing.assert_allclose(done.tables["flow"]["count"], written["flow"]["count"])
    assert load_model(tmp_path / "models/pooled.npz").archive() == done.models["pooled"].archive()
    assert len(repr(done)) < 400
    assert len(repr(done.models)) < 1000


def test_a_study_of_another_analysis_gives_its_tables_and_a_view_as_text(frame, tmp_path):
    frame.rename(columns={"sex": "<b>sex"}).to_csv(tmp_path / "all.csv", index=False)
    terms = {"terms": ["age", "<b>sex"], "test": "<b>sex", "release": "exact"}
    done = run_study(tmp_path / "all.csv", analysis="association", features="*_thickness", **terms)
    assert done.tables["associations"].feature.nunique() == frame.filter(like="_thick").shape[1]
    assert "&lt;b&gt;sex" in done._repr_html_()
    with pytest.raises(InputError, match="read `tables`"):
        done.scores.head()


def test_bad_settings_are_named(frame):
    with pytest.raises(InputError, match="covariate"):
        run_study(frame, covariate=["sex"], **AGE)
    with pytest.raises(InputError, match="centre"):
        run_study(frame, site_column="centre", **AGE)
    with pytest.raises(InputError, match="needs some 'terms'"):
        run_study(frame, analysis="harmonisation", features="*", reference={"sex": "F"})
    with pytest.raises(InputError, match="for arrays"):
        run_study(frame.to_numpy(), **AGE)
    with pytest.raises(InputError, match="for arrays"):
        run_study({"north": frame.to_numpy()}, **AGE)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*range")
def test_sites_may_be_in_the_index_and_a_frame_of_several_is_warned_of(frame, tmp_path):
    done = run_study(frame.set_index(["site", "subject"]), **AGE | {"methods": "pooled"})
    assert set(done.validation.site) == set(frame.site)
    done.models["pooled"].save(tmp_path / "model.npz")
    with pytest.warns(UserWarning, match="several sites"):
        assert len(predict(tmp_path / "model.npz", frame)) == len(frame)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("settings", "table", "column"),
    [
        ({"analysis": "normative"}, "deviations", "region000_thickness"),
        ({"analysis": "harmonisation"}, "harmonised", "region000_thickness"),
        ({"analysis": "brain-age", "target": "age", "terms": "sex", "test": "sex"}, "gaps", "gap"),
    ],
    ids=["normative", "harmonisation", "brain-age"],
)
def test_a_saved_model_of_any_analysis_applies_to_a_frame(frame, tmp_path, settings, table, column):
    done = run_study(frame, features="*_thickness", **{"terms": "age"} | settings)
    (model,) = done.models.values()
    model.save(tmp_path / "model.npz")
    own = frame[frame.site == "site01"].drop(columns="site")
    found = predict(load_model(tmp_path / "model.npz"), own.set_index("subject"))
    pd.testing.assert_frame_equal(found, done.predict(own))
    in_study = done.tables[table].set_index("subject")[column]
    assert found.set_index("subject")[column].corr(in_study) > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_norms_frames_are_all_there_under_their_own_names_and_draw_no_page(frame, monkeypatch):
    frame = frame.rename(columns={"region000_thickness": "=a_thickness"})
    settings = {"terms": "age", "reference": {"sex": "F"}}
    done = run_study(frame, analysis="normative", features="*_thickness", **settings)
    assert "centile_50" in done.tables["centiles"]
    assert "=a_thickness" in done.tables["sites/centiles"]
    monkeypatch.delattr("multibrain_client.analyses.normative.person_page")
    assert len(done.predict(frame[frame.site == "site01"])) == 60
