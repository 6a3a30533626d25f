"""`hierarchical` with a few sources that are narrow, or far apart."""

import numpy as np
from in_memory import Federation

from multibrain_core.methods import hierarchical
from multibrain_core.sample import Sample, Target

PEOPLE = 70


class Ages(Federation):
    """The target is positive, so that it has a log scale."""

    def source(self, site):
        target = Target(centre=60, scale=10, positive=True)
        return Sample(str(site), target, self.xs[site], self.ys[site])


def gaussian_ages(populations, seed, guests=0):
    """Sites of these means and spreads, whose scans are linear in age with no offset."""
    rng = np.random.default_rng(seed)
    ys = [rng.normal(mean, spread, PEOPLE) for mean, spread in populations]
    xs = [(y[:, None] - 60) / 10 + rng.normal(size=(PEOPLE, 10)) for y in ys]
    return Ages(xs, ys, guests=guests)


def test_sites_of_very_different_spreads_seldom_choose_the_log_scale_by_chance():
    populations = [(100, 12), (70, 2), (50, 2), (28, 5), (60, 3), (80, 2)]
    models = (gaussian_ages(populations, seed).fit(hierarchical) for seed in range(100))
    assert sum(model.log_scale for model in models) <= 2


def test_a_site_far_beyond_narrow_sources_is_reached_and_remarked_on():
    federation = gaussian_ages([(57, 5), (63, 5), (97, 5)], seed=0, guests=1)
    site = federation.sample(2)
    model = federation.fit(hierarchical).adapt(site)
    # The prior holds a little back: part of so large a gap could be the scanner's.
    assert abs(np.mean(model.predict(site.x)[:, 0] - federation.ys[2])) < (97 - 60) / 4
    assert "Check its processing" in model.remarks(site)[0]
