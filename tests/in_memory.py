"""Answer a method's questions straight from arrays, to compare its parts with other code."""

from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.samples import sample_of
from multibrain_core.data.sample import Target
from multibrain_core.federation.roster import Part
from multibrain_core.federation.sources import Sources
from multibrain_core.privacy.policy import Policy


@dataclass
class Federation:
    """Sites "0", "1", ... deal themselves into groups in turn, but for the `target_sites`."""

    xs: list
    ys: list
    classes: int = 0
    groups: int = 3
    target_sites: int = 0
    covariates: int = 0
    policy: Policy = field(default_factory=Policy)
    centre: float = 0.0
    scale: float = 1.0
    rounding: float = 0
    """The relative size of errors to put into each total."""
    asked: list = field(default_factory=list)

    def sample(self, site, labels=0):
        """The site as a model adapts to it, with its first labels."""
        return replace(self.source(site), is_source=False).with_labels(np.arange(labels))

    def source(self, site):
        target = Target(classes=tuple("abcd"[: self.classes]), centre=self.centre, scale=self.scale)
        x, y = self.xs[site], np.asarray(self.ys[site], dtype=float)
        name = str(site % len(self.xs))
        return sample_of(site=name, target=target, x=x, y=y, is_source=True, policy=self.policy)

    @property
    def sources(self):
        count = len(self.xs) - self.target_sites
        parts = [
            Part(site=str(site), group=site % self.groups if site < count else None, people=len(x))
            for site, x in enumerate(self.xs)
        ]
        return Sources(
            target=self.source(0).target,
            dimensions=self.xs[0].shape[1],
            covariates=self.covariates,
            parts=tuple(parts[:count]),
            target_sites=tuple(parts[count:]),
            policy=self.policy,
            fits=3,
        )

    def fit(self, method):
        return self.finish(method.fit(self.sources))

    def finish(self, coroutine):
        answers, rng = None, np.random.default_rng(0)
        while True:
            try:
                questions = coroutine.send(answers)
            except StopIteration as finished:
                return finished.value
            self.asked += questions
            answers = [self._total(question, rng) for question in questions]

    def _total(self, question, rng):
        roster, statistic = question.roster, question.statistic
        sources = [self.source(int(p.site)) for p in self.sources.parts if roster.holds(p)]
        shares = list(map(statistic.compute, sources))
        for layer, part in enumerate(roster.target_sites):
            shares.append(statistic.compute_as_target(self.sample(int(part.site)), layer))
        fields = map(sum, zip(*shares, strict=True))
        return statistic.total._make(
            total * (1 + self.rounding * rng.normal(size=total.shape)) if np.ndim(total) else total
            for total in fields
        )


def linear_sites(sizes, dimensions=6, classes=0, signal=1.0, seed=0, **settings):
    """y = w'x + noise, or that cut into classes, at sites whose means differ a little."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=dimensions)
    weights *= signal / np.linalg.norm(weights)
    xs = [rng.normal(rng.normal(0, 0.3, dimensions), 1, (n, dimensions)) for n in sizes]
    ys = [x @ weights + rng.normal(0, 0.7, len(x)) for x in xs]
    if classes:
        edges = np.quantile(np.concatenate(ys), np.arange(1, classes) / classes)
        ys = [np.digitize(y, edges) for y in ys]
    return Federation(xs, ys, classes, **settings)
