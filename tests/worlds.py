"""Sites drawn from the generative model of scans, and methods fitted to them in memory."""

import numpy as np

from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.federation.roster import Part
from multibrain_core.federation.sources import Sources
from multibrain_core.methods import hierarchical
from multibrain_core.privacy.policy import Policy

AGE = Target(centre=50, scale=10, positive=True)


def fitted(sites, covariates=0, method=hierarchical.fit):
    """Answer a method's questions from samples in memory, with each site a group."""
    parts = tuple(Part(site=str(i), group=i, people=len(site)) for i, site in enumerate(sites))
    sources = Sources(sites[0].target, sites[0].x.shape[1], covariates, parts, (), Policy(), 1)
    fit, answers = method(sources), None
    try:
        while True:
            answers = [q.statistic.compute(sites[q.roster.groups[0]]) for q in fit.send(answers)]
    except StopIteration as finished:
        return finished.value


class World:
    """Sites drawn from the model: x = pattern · target + offset + scale · noise."""

    def __init__(self, seed, features=10, signal=1.5, offset=0.5, between=8):
        self.rng = np.random.default_rng(seed)
        self.patterns = signal * np.linalg.qr(self.rng.normal(size=(features, 4)))[0].T
        self.offset, self.between = offset, between

    def scans(self, effects):
        noise = np.exp(self.rng.normal(0, 0.1)) * self.rng.normal(size=effects.shape)
        return effects + noise + self.rng.normal(0, self.offset, effects.shape[1])

    def ages(self, people, mean=None):
        mean = mean or self.rng.normal(70, self.between)
        y = self.rng.normal(mean, 7 * np.exp(self.rng.normal(0, 0.3)), people).clip(5)
        return sample_of("", AGE, self.scans(np.outer((y - 70) / 7, self.patterns[0])), y)

    def classes(self, people, rates=None, count=2):
        rates = self.rng.dirichlet(np.full(count, 15)) if rates is None else rates
        y = np.searchsorted(np.cumsum(rates), (np.arange(people) + 0.5) / people)
        target = Target(classes=tuple("abcd"[:count]))
        return sample_of("", target, self.scans(self.patterns[y]), y.astype(float))


def predicted(model, site, labels=0):
    return model.adapt(site.with_labels(np.arange(len(site)) < labels)).predict(site.x)


def error(predictions, y):
    return np.abs(predictions[:, 0] - y).mean()


def brier(probabilities, y):
    return np.mean((probabilities[:, 1] - y) ** 2)


def stacked(sites):
    return np.vstack([site.x for site in sites]), np.concatenate([site.y for site in sites])
