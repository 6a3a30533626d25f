"""`hierarchical` with a few sources that are narrow, or far apart."""

import numpy as np
import pytest
from in_memory import Federation

from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.methods import hierarchical

PEOPLE = 70


class Ages(Federation):
    """The target is positive, so that it has a log scale."""

    def source(self, site):
        target = Target(centre=60, scale=10, positive=True)
        return sample_of(str(site), target, self.xs[site], self.ys[site])


def gaussian_ages(populations, seed, target_sites=0):
    """Sites of these means and spreads, whose scans are linear in age with no offset."""
    rng = np.random.default_rng(seed)
    ys = [rng.normal(mean, spread, PEOPLE) for mean, spread in populations]
    xs = [(y[:, None] - 60) / 10 + rng.normal(size=(PEOPLE, 10)) for y in ys]
    return Ages(xs, ys, target_sites=target_sites)


def test_a_site_far_beyond_narrow_sources_is_reached_and_remarked_on():
    federation = gaussian_ages([(57, 5), (63, 5), (97, 5)], seed=0, target_sites=1)
    site = federation.sample(2)
    model = federation.fit(hierarchical).adapt(site)
    # The prior holds a little back: part of so large a gap could be the scanner's.
    assert abs(np.mean(model.predict(site.x)[:, 0] - federation.ys[2])) < (97 - 60) / 4
    assert "Check its processing" in model.remarks(site)[0]


@pytest.mark.slow
@pytest.mark.parametrize("curve", [lambda y: (y - 27) / 12, lambda y: 2.3 * np.log(y / 25)])
def test_with_skewed_ages_it_is_near_its_best_member_whichever_scale_the_scans_follow(curve):
    errors = []
    for rng in map(np.random.default_rng, range(12)):
        ys = [rng.lognormal(rng.normal(3.2, 0.35), rng.lognormal(-1.4, 0.2), 99) for _ in range(10)]
        slopes = rng.normal(0.4, 0.4, 20)
        noise = (rng.normal(size=(99, 20)) + rng.normal(rng.normal(0, 0.4), 0.5, 20) for _ in ys)
        xs = [np.outer(curve(y), slopes) + each for y, each in zip(ys, noise, strict=True)]
        federation = Ages(xs, ys, target_sites=3)
        model = federation.fit(hierarchical)
        for site in range(7, 10):
            adapted = model.adapt(federation.sample(site))
            each = adapted, *adapted.generative, adapted.ridge
            errors.append([np.abs(m.predict(xs[site])[:, 0] - ys[site]).mean() for m in each])
    averaged, *alone = np.mean(errors, axis=0)
    assert averaged < min(1.1 * min(alone), np.mean(alone))
