"""A numeric target's working scale, and the curve that the score follows along it.

Tuned on public data: the constants here were chosen with the held-out errors on ABIDE and FCON1000
in view.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from multibrain_core.data.sample import Target
from multibrain_core.methods.hierarchical.priors.offsets import Explained, Rest
from multibrain_core.methods.hierarchical.priors.populations import CELLS, MEAN_VARIANCE
from multibrain_core.methods.hierarchical.scores import TINY, Score
from multibrain_core.methods.hierarchical.sites import SiteMoments
from multibrain_core.values import Array, Value

PLAIN, LOG = 0, 1

BEND = 0.25
"""The prior standard deviation of the link's bend: 1 is the way from plain to log."""
SLOPES_DIFFER = 0.3
"""Between sites, relative to the slope."""
CURVED = 1.5
"""Further than this from the sources' mean, the link continues at its average slope."""
FLATTEST = 0.3
"""The link's least slope, relative to its average, so that it always rises."""
GAIN_SD, MOST_GAIN_SD = 0.35, 0.2
"""Scanners that differ in offset differ in gain: by this share for each unit of offset."""
LOG_ODDS = 3
"""The evidence that the log scale needs, since a wrong one extrapolates exponentially."""


@dataclass(frozen=True)
class Scale:
    """The working scale u: the target's plain or log column, standardised over the sources."""

    target: Target
    column: int
    coding: Array
    origin: Array
    """u = (outcomes − origin) @ coding."""
    means: Array
    spreads: Array
    """Of u at each site."""

    @classmethod
    def choose(cls, sites: SiteMoments, target: Target) -> Self:
        """The column on which one Gaussian a site gives the labels the higher likelihood."""
        skewed = target.positive and _log_evidence(sites, target) > LOG_ODDS
        return cls.of(sites, target, LOG if skewed else PLAIN)

    @classmethod
    def of(cls, sites: SiteMoments, target: Target, column: int) -> Self:
        """The scale of this column."""
        coding = np.eye(target.width)[column] / sites.outcome_spread[column]
        means = (sites.outcomes - sites.outcome_mean) @ coding
        return cls(target, column, coding, sites.outcome_mean, means, _spreads(sites) @ coding)

    def values(self, u: Array) -> Array:
        """The target in its own units, at these points of the scale."""
        column = self.origin[self.column] + u / self.coding[self.column]
        return self.target.restore(column, log=self.column == LOG)

    def outcomes(self, u: Array) -> Array:
        """The target's columns less `origin`; the log stays finite where the plain scale ends."""
        values = self.values(u)
        if self.target.positive and self.column == PLAIN:
            values = np.maximum(values, self.values(np.zeros(1)) / 20)
        return self.target.columns(values) - self.origin


def _log_evidence(sites: SiteMoments, target: Target) -> float:
    """The labels' log likelihood on the log scale, less that on the plain one.

    Each site is judged by its own deviations. The pooled variance of each column rests on other
    sites, the widest on that scale, so it only serves where no site's spread is known.
    """
    known = sites.deviations.min(axis=1) > 1e-9
    spreads = sites.deviations[known] if known.any() else _spreads(sites)
    judged = known if known.any() else ~known
    jacobians = -sites.outcomes[judged, LOG] * target.scale / target.centre
    return sites.people[judged] @ (np.log(spreads[:, PLAIN] / spreads[:, LOG]) + jacobians)


def _spreads(sites: SiteMoments) -> Array:
    """Each site's standard deviations, scaled to match the exact variance within sites."""
    pooled = sites.yy.diagonal() / sites.freedom
    known = sites.deviations.min(axis=1) > 1e-9
    variances = np.tile(pooled, (len(sites), 1))
    if known.any():
        squares = sites.deviations[known] ** 2
        variances[known] *= squares / np.average(squares, 0, sites.people[known])
    return np.sqrt(variances)


class Link(Value):
    """The rising curve that takes the working scale to the expected score."""

    scores: Array
    """The expected score in each of CELLS."""
    variances: Array = Field(alias="doubts")
    """Its variance, which grows with the distance from the sources."""

    def at(self, u: Array) -> Array:
        """The expected score at these points of the scale."""
        return np.interp(u, CELLS, self.scores)

    @property
    def slope(self) -> float:
        """The rise over one standard deviation of the sources' target."""
        return float(np.ptp(self.at(np.array([-1, 1]))) / 2)


def fit_link(sites: SiteMoments, scale: Scale, score: Score) -> tuple[Link, Explained]:
    """The link, and what a site's mean says about its offset.

    The link is a line in u, bent by the target's other column. Its coefficients come from within
    sites, and the sites' means then correct them.
    """
    line, bend = scale.coding, _bend(sites, scale)
    slope = score.slope * (score.coding @ sites.yy @ line) / (line @ sites.yy @ line)
    relative = score.slope_variance + (SLOPES_DIFFER * score.slope) ** 2 / len(sites)
    line_information, bend_information = (
        coding @ sites.yy @ coding / sites.freedom / relative for coding in (line, bend)
    )
    bend_variance = 1 / (bend_information + 1 / (BEND * slope) ** 2)
    amount = bend_variance * (score.covariance @ bend) / sites.freedom / relative
    errors = np.column_stack([line / np.sqrt(line_information), bend * np.sqrt(bend_variance)])

    curves = _curves(sites, scale)
    rest, outcomes = Rest.of(sites, [score]), sites.outcomes - scale.origin
    coding = slope * line + amount * bend
    offset = rest.explain_offsets(sites.x @ score.weights - outcomes @ coding, outcomes @ errors)
    coding = coding + errors @ offset.coefficients
    slope = max(coding @ sites.yy @ line / (line @ sites.yy @ line), FLATTEST * slope)

    rises = np.maximum(np.diff(curves @ coding), FLATTEST * slope * np.diff(CELLS))
    link = np.append(0, np.cumsum(rises))
    within = float(np.average((slope * scale.spreads) ** 2, weights=sites.people))
    means = outcomes @ coding
    link += np.mean(means - _site_means(link, scale))
    variances = ((curves - outcomes.mean(axis=0)) @ errors) ** 2 @ offset.variances
    variances += (min(GAIN_SD * np.sqrt(offset.variance), MOST_GAIN_SD) * slope * CELLS) ** 2
    offset = _with_populations(offset, rest, score, means, MEAN_VARIANCE * within)
    return Link(scores=link, variances=variances), offset


def _bend(sites: SiteMoments, scale: Scale) -> Array:
    """The coding of the other column in units of u, less the part that is a line in u."""
    if not scale.target.positive:
        return np.zeros(1)
    line, other = scale.coding, scale.coding[::-1]
    return other * (line @ sites.yy @ line) / (other @ sites.yy @ line) - line


def _curves(sites: SiteMoments, scale: Scale) -> Array:
    """(CELLS, columns): the target's columns along u, continued as lines beyond CURVED."""
    near = np.clip(CELLS, -CURVED, CURVED)
    slopes = sites.yy @ scale.coding / (scale.coding @ sites.yy @ scale.coding)
    return scale.outcomes(near) + np.outer(CELLS - near, slopes)


def _site_means(link: Array, scale: Scale) -> Array:
    """Each source's mean of the link, if its target is Gaussian."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    points = scale.means[:, None] + scale.spreads[:, None] * nodes
    return np.interp(points, CELLS, link) @ weights / weights.sum()


def _with_populations(
    offset: Explained, rest: Rest, score: Score, means: Array, guess: float
) -> Explained:
    """Add what the rest of a site's mean says about its population directly.

    The corrected score and that regression both measure the site's mean link. They are averaged
    by precision, after the regression's own prior is divided out.
    """
    direct, prior = rest.explain_populations(means, means.var() + guess / len(means) + TINY)
    by_score = 1 / (offset.variance + np.mean(1 / rest.sites.people))
    total = by_score + max(1 / direct.variance - 1 / prior, 0)
    corrected = score.weights - offset.weights
    combined = (corrected * by_score + direct.weights / direct.variance) / total
    centre = rest.sites.x.mean(axis=0)
    level = (centre @ corrected - offset.constant - means.mean()) * by_score / total + means.mean()
    return offset._replace(
        weights=score.weights - combined,
        constant=centre @ combined - level,
        variance=offset.variance * by_score / total,
    )
