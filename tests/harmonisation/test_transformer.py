"""The scikit-learn transformer."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from harmonising import neurocombat
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from multibrain import InputError, MultiSiteHarmoniser
from multibrain_simulations.cohort import generate

PEOPLE = pd.concat(generate([40, 35, 30], regions=6).tables, names=["site", None]).reset_index(0)
PEOPLE = PEOPLE.sample(frac=1, random_state=0, ignore_index=True)
X = PEOPLE.filter(regex="age|thick").assign(male=1.0 * (PEOPLE.sex == "M"))


def test_it_equals_neurocombat_and_remembers_each_site():
    harmoniser = MultiSiteHarmoniser(["age", "male"]).set_output(transform="pandas")
    ours = harmoniser.fit_transform(X.assign(site=PEOPLE.site))
    terms = X[["age", "male"]]
    theirs = neurocombat(X.filter(like="thick").to_numpy(), terms.to_numpy(), PEOPLE.site)
    np.testing.assert_allclose(ours.filter(like="thick"), theirs, atol=1e-6)
    pd.testing.assert_frame_equal(ours[["age", "male"]], terms)
    pd.testing.assert_frame_equal(harmoniser.transform(X[:1], PEOPLE.site[:1]), ours[:1])

    own = PEOPLE.site == "site01"
    pd.testing.assert_frame_equal(harmoniser.transform(X[own] * 1, "new"), ours[own])
    with pytest.raises(InputError, match="fewer than 5 rows"):
        harmoniser.transform(X[:4], "new")
    with pytest.raises(InputError, match="without sites"):
        harmoniser.transform(X)


def test_a_pipeline_routes_the_sites():
    x, y, sites = X.to_numpy(), PEOPLE.diagnosis == "patient", PEOPLE.site.to_numpy()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(MultiSiteHarmoniser(smooth=[0], policy="default"), Ridge())
        ours = pipeline.fit(x, y, sites=sites).predict(x, sites=sites)
    harmonised = MultiSiteHarmoniser(smooth=[0]).fit_transform(x, sites=sites)
    np.testing.assert_allclose(ours, Ridge().fit(harmonised, y).predict(harmonised), atol=1e-6)
    assert np.abs(harmonised - x).max() > 0.05


@pytest.mark.slow
def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(MultiSiteHarmoniser(), on_skip=None)
