import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from multibrain.api import run_study
from multibrain.estimators import MultiSiteClassifier, MultiSiteRegressor
from multibrain_core.errors import InputError
from multibrain_simulations.cohort import generate

AGE = {"target": "age", "features": "*_thickness", "methods": ["pooled", "hierarchical"]}


@pytest.fixture(scope="module")
def frame():
    tables = generate([70, 60, 80, 65], regions=8).tables
    return pd.concat((table.assign(site=site) for site, table in tables.items()), ignore_index=True)


def test_a_study_on_a_frame_predicts_an_unlabelled_site_as_its_model_does(frame, tmp_path):
    new = frame.site == "site03"
    done = run_study(frame.assign(age=frame.age.mask(new)), out=tmp_path, **AGE)
    assert (tmp_path / "report.html").exists()
    assert done.scores.mae.idxmax() == "mean"
    assert set(done.validation.site) == {"site00", "site01", "site02"}
    again = done.predict(frame[new].drop(columns="age"), "hierarchical")
    live = done.predictions.query("method == 'hierarchical'")
    np.testing.assert_allclose(again.prediction, live.prediction)


def test_bad_settings_are_named(frame):
    with pytest.raises(InputError, match="covariate"):
        run_study(frame, covariate=["sex"], **AGE)
    with pytest.raises(InputError, match="centre"):
        run_study(frame, site_column="centre", **AGE)


def test_the_pooled_estimator_is_ridge_in_the_callers_row_order(frame):
    frame = frame.sample(frac=1, random_state=0)
    x = frame.filter(like="_thickness")
    ours = MultiSiteRegressor("pooled").fit(x, frame.age, sites=frame.site)
    penalty = ours.results_.methods["pooled"].summary["penalty"]
    peer = make_pipeline(StandardScaler(), Ridge(alpha=penalty)).fit(x, frame.age)
    np.testing.assert_allclose(ours.predict(x, sites=frame.site), peer.predict(x))
    lower, upper = ours.predict_interval(x).T
    assert 0.85 < frame.age.between(lower, upper).mean() < 1


def test_a_pipeline_is_validated_by_leaving_sites_out(frame):
    pipeline = make_pipeline(SimpleImputer(), MultiSiteRegressor())
    predicted = cross_val_predict(
        pipeline,
        frame.filter(like="_thickness"),
        frame.age,
        groups=frame.site,
        cv=LeaveOneGroupOut(),
        params={"multisiteregressor__sites": frame.site},
    )
    assert np.abs(predicted - frame.age).mean() < 0.8 * np.abs(frame.age - frame.age.mean()).mean()


def test_the_classifier_works_with_metadata_routing(frame):
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            MultiSiteClassifier("pooled"),
            frame.filter(like="_thickness").to_numpy(),
            frame.diagnosis,
            cv=LeaveOneGroupOut(),
            scoring="roc_auc",
            params={"groups": frame.site, "sites": frame.site},
        )
    assert scores.min() > 0.65


def test_numpy_values_serve_as_settings(frame):
    x, y = frame.filter(like="_thickness"), frame[["age"]]
    model = MultiSiteRegressor("pooled", labels=np.int64(2)).fit(x, y, frame.site)
    assert model.results_.study.validation.labels == 2


def test_an_estimator_checks_what_it_is_given(frame):
    x, y = frame.filter(like="_thickness"), frame.age
    model = MultiSiteRegressor("pooled").fit(x, y, frame.site)
    with pytest.raises(InputError, match="times larger"):
        model.predict(x * 1000)
    with pytest.warns(UserWarning, match="outside the sources' range"):
        model.predict(x * 2)
    with pytest.raises(InputError, match="one method"):
        MultiSiteRegressor("all").fit(x, y, frame.site)
    with pytest.raises(InputError, match="no site"):
        model.fit(x, y, frame.site.where(y > y.median()))
    with pytest.raises(InputError, match="for arrays"):
        run_study(x.to_numpy(), target="age", features="*")
