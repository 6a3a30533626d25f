import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from multibrain import SiteScorer, run_study
from multibrain.estimators import MultiSiteClassifier, MultiSiteRegressor
from multibrain_core.errors import InputError
from multibrain_simulations.cohort import generate

pytestmark = pytest.mark.filterwarnings("ignore:.*(extrapolations|doubtful)")

ADAPTS = {"check_methods_subset_invariance": "a model adapts to the rows that come together"}
REFUSES = {"check_estimators_pickle": "it asks for the class of rows that lack most features"}


@pytest.fixture(scope="module")
def frame():
    tables = generate([70, 60, 80, 65], regions=8).tables
    return pd.concat((table.assign(site=site) for site, table in tables.items()), ignore_index=True)


@pytest.mark.slow
def test_the_pooled_estimator_is_ridge_in_the_callers_row_order(frame):
    frame = frame.sample(frac=1, random_state=0)
    x = frame.filter(like="_thickness")
    ours = MultiSiteRegressor("pooled").fit(x, frame.age, sites=frame.site)
    penalty = ours.results_.methods["pooled"].summary["penalty"]
    peer = make_pipeline(StandardScaler(), Ridge(alpha=penalty)).fit(x, frame.age)
    np.testing.assert_allclose(ours.predict(x, sites=frame.site), peer.predict(x))
    lower, upper = ours.predict_interval(x).T
    assert 0.85 < frame.age.between(lower, upper).mean() < 1


@pytest.mark.filterwarnings("ignore:These rows came without sites")
@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_numpy_values_serve_as_settings(frame):
    x, y = frame.filter(like="_thickness"), frame.age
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
    with pytest.raises(InputError, match="'confounds' holds 'icv'"):
        MultiSiteRegressor(confounds=["icv"]).fit(x, y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "cannot_apply"),
    [(MultiSiteRegressor(), ADAPTS), (MultiSiteClassifier(), ADAPTS | REFUSES)],
    ids=["regressor", "classifier"],
)
def test_the_checks_of_scikit_learn_pass(estimator, cannot_apply):
    checks = check_estimator(estimator, expected_failed_checks=cannot_apply)
    assert sum(check["status"] == "passed" for check in checks) >= 45


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:hierarchical")
def test_folds_of_several_sites_score_as_predictions_by_site_do():
    tables = generate([40] * 6, regions=4).tables
    frame = pd.concat(table.assign(site=site) for site, table in tables.items())
    x, y, sites = frame.filter(like="_thickness"), frame.age.to_numpy(), frame.site.to_numpy()
    folds = list(GroupKFold(2).split(x, y, sites))
    errors, explained = [], []
    for train, test in folds:
        model = MultiSiteRegressor().fit(x.iloc[train], y[train], sites[train])
        predicted = model.predict(x.iloc[test], sites[test])
        errors.append(-np.abs(predicted - y[test]).mean())
        explained.append(r2_score(y[test], predicted))
    with pytest.warns(UserWarning, match="without sites"):
        assert np.abs(model.predict(x.iloc[test]) - predicted).max() > 0.1

    error, model = "neg_mean_absolute_error", MultiSiteRegressor()
    in_x = cross_val_score(model, x.assign(site=sites), y, cv=folds, scoring=error)
    np.testing.assert_allclose(in_x, errors)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(model, x, y, cv=folds, params={"sites": sites})
        search = GridSearchCV(
            make_pipeline(SimpleImputer(), model), {}, scoring=SiteScorer(error), cv=folds
        )
        search.set_params(refit=False).fit(x, y, sites=sites)
    np.testing.assert_allclose(routed, explained)
    assert search.best_score_ == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("regions", [4, 30], ids=["all features", "reduced"])
@pytest.mark.slow
def test_coefficients_give_the_predictions_in_the_units_of_x(regions):
    tables = generate([70, 60, 80], regions=regions).tables
    frame = pd.concat(table.assign(site=site) for site, table in tables.items())
    x = frame.filter(regex="_thickness|age").assign(sex=1 + frame.sex.eq("F"), constant=1.0)
    model = MultiSiteClassifier("pooled", confounds=["age", "sex"]).fit(
        x, frame.diagnosis, frame.site
    )
    logits = x.to_numpy() @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(expit(logits[:, 0]), model.predict_proba(x)[:, 1])
    assert model.coef_[0, -1] == 0

    x = x.drop(columns=["age", "sex"])
    model = MultiSiteRegressor("pooled").fit(x, frame.age, frame.site)
    np.testing.assert_allclose(x @ model.coef_ + model.intercept_, model.predict(x))
    assert not hasattr(MultiSiteRegressor().fit(x, frame.age, frame.site), "coef_")


@pytest.mark.slow
def test_a_fit_is_the_model_of_the_whole_study(frame):
    settings = {"features": "*_thickness", "methods": "hierarchical", "adjust_for": "sex"}
    frame = frame.assign(sex=pd.factorize(frame.sex)[0] * 1.0)
    x, new = frame.filter(regex="_thickness|sex|site"), frame.site == "site03"
    done = run_study(frame[~new], target="age", **settings)
    model = MultiSiteRegressor(confounds=["sex"]).fit(x[~new], frame.age[~new])
    expected = done.predict(frame[new].drop(columns="age"), "hierarchical").prediction
    np.testing.assert_allclose(model.predict(x[new]), expected, rtol=1e-6)
    assert model.results_.methods["hierarchical"].mae == pytest.approx(done.scores.mae.hierarchical)


def test_a_pickle_holds_no_rows(frame):
    x = frame.filter(like="_thickness")
    model = MultiSiteClassifier("pooled").fit(x, frame.diagnosis, frame.site)
    stored = pickle.dumps(model)
    assert x.iloc[0, 0].tobytes() not in stored
    np.testing.assert_array_equal(pickle.loads(stored).predict(x), model.predict(x))
