"""`bayesian-cca`: one latent space behind a person's scan, site and target.

Group factor analysis of these views, and of the covariates as a fourth. A factor that moves the
scan and the site but not the target is a scanner effect. At a new site, the site and the target
are integrated out, so the scan alone gives E[z] and through it the prediction.

The factors explain the scan as much as the target, so that prediction can be too timid and its
variance is too small. Both are set right on site groups that a refit has not seen.

Tuned on public data: some constants here were chosen with the held-out errors on ABIDE and FCON1000
in view. Take that to hold for each.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, null_space

from multibrain_core.data.sample import Sample
from multibrain_core.errors import FitError
from multibrain_core.federation.sources import Sources
from multibrain_core.models.base import Model
from multibrain_core.models.calibration import (
    Calibration,
    SiteMeans,
    residual_map,
    scatter_about,
    source_moments,
)
from multibrain_core.models.linear import Linear
from multibrain_core.models.ridge import Ridge
from multibrain_core.numerics.factor_analysis import Factors, analyse, infer
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array, Value

MOST_FACTORS = 40
MOST_FOLDS = 3

LEAST_NOISE = 1e-3
LEAST_SITE_NOISE = 1.0
"""Shares of a view's variance. With less, factors would be spent on fitting the site alone."""

NEGLIGIBLE = 1e-9
"""A share of the target's variance that is not worth predicting."""


class Loadings(Value):
    """The posterior of one view's loadings."""

    mean: Array
    """(columns, factors): in standard deviations of a predictor or a numeric target, and in the
    indicator of a class or a site."""
    deviation: Array
    """Their posterior standard deviations."""


class BayesianCCA(Model):
    """A linear prediction through latent factors, with the loadings that explain them."""

    kind: Literal["bayesian-cca"] = "bayesian-cca"
    linear: Linear
    centre: Array
    projection: Array
    """(predictors, factors), the factor that explains most of the scan first."""
    loadings: dict[str, Loadings]
    """Of "image" and "target", and of "covariates" and "site" where there are any to compare."""
    sites: tuple[str, ...]
    """The rows of the site view's loadings: a site has one for each of its scanners."""
    target_share: float
    site_share: float
    """Of the image's variance: what goes with the target, and with the site beyond that."""

    def coordinates(self, x: Array) -> Array:
        """The expected factors E[z] given the predictors: (people, factors)."""
        return (x - self.centre) @ self.projection

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        return self.replace(linear=self.linear.adapt(sample))

    def summary(self) -> dict[str, float | str]:
        return {
            "factors": float(self.projection.shape[1]),
            "variance due to target": self.target_share,
            "variance due to site": self.site_share,
            "variance due to neither": 1 - self.target_share - self.site_share,
        }


class _Space(NamedTuple):
    """One fit of the latent space, with its maps from predictors to factors and target."""

    factors: Factors
    decoders: dict[str, Array]
    """For each view in order, the map from its columns to the units of `Loadings`."""
    projection: Array
    weights: Array
    """(predictors, target's columns)."""


async def fit(sources: Sources) -> BayesianCCA:
    """Learn the factors, calibrate their prediction, and arrange them by size."""
    sources = sources.per_scanner()
    groups, sites = await source_moments(sources)
    pooled = Moments.pool(groups)
    space = _learn(sources, pooled, sites)
    if len(groups) > 1:
        slope, error = _held_out_calibration(sources, groups, space.weights)
    else:
        slope, error = _own_calibration(pooled, space.weights)
    weights = slope * space.weights
    calibration = Calibration.of(weights, error, pooled, sites)

    views = dict(zip(space.decoders, space.factors.views, strict=True))
    arrange = _arrangement(space.factors.views[0].loadings)
    loadings = {}
    for name, view in views.items():
        decoder = space.decoders[name]
        variances = np.outer(np.sum(decoder**2, axis=1), np.diag(view.covariance) @ arrange**2)
        mean = decoder @ view.loadings @ arrange
        loadings[name] = Loadings(mean=mean, deviation=np.sqrt(variances))
    first = views["target"].columns
    target_share = _explained(space.factors, first)
    return BayesianCCA(
        linear=calibration.model(weights, sources.target),
        centre=calibration.centre,
        projection=space.projection @ arrange,
        loadings=loadings,
        sites=tuple(sources.sites),
        target_share=target_share,
        site_share=_explained(space.factors, slice(first.start, None)) - target_share,
    )


def _learn(sources: Sources, moments: Moments, sites: SiteMeans | None = None) -> _Space:
    """Fit the views, with the target and the site coded to have identity covariance."""
    d, people = sources.dimensions, moments.people
    if not np.all(np.diag(moments.scatter)[d:] > NEGLIGIBLE * np.diag(moments.products)[d:]):
        raise FitError("the target is constant, or lacks a class, in some of the source groups")
    if sources.target.classes:
        coder, decoder = _whitening(moments.mean[d:])
        restore = decoder
    else:
        restore = np.sqrt(moments.scatter[d:, d:] / people)
        coder, decoder = 1 / restore, np.eye(1)
    widths = {"image": d - sources.covariates, "covariates": sources.covariates}
    decoders = {name: np.eye(width) for name, width in widths.items() if width}
    observed = len(decoders)
    decoders["target"] = decoder
    coder = block_diag(np.eye(d), coder)
    scatter = coder.T @ moments.scatter @ coder

    if sites and len(sites.people) > 1:
        site_coder, decoders["site"] = _whitening(sites.people / people)
        cross = (site_coder.T * sites.people) @ (sites.means - moments.mean) @ coder
        scatter = np.block([[scatter, cross.T], [cross, people * np.eye(len(cross))]])
    floors = [LEAST_SITE_NOISE if name == "site" else LEAST_NOISE for name in decoders]
    factors = analyse(
        scatter, people, [each.shape[1] for each in decoders.values()], floors, MOST_FACTORS
    )
    projection, _ = infer(factors.views[:observed])
    weights = projection @ (restore @ factors.views[observed].loadings).T
    return _Space(factors, decoders, projection, weights)


def _whitening(rates: Array) -> tuple[Array, Array]:
    """Two (levels, levels − 1) maps: centred indicators to uncorrelated columns, and back."""
    roots = np.sqrt(rates)[:, None]
    basis = null_space(roots.T)
    return basis / roots, basis * roots


def _held_out_calibration(
    sources: Sources, groups: list[Moments], weights: Array
) -> tuple[float, Array]:
    """The best multiple of the predictions for groups left out, and the error that remains.

    The multiple ignores the groups' offsets, which are too few to fit it to. The repeats go
    without the site view, which hardly moves a prediction: a site that was split over groups has
    no mean within one.
    """
    pooled, folds = Moments.pool(groups), min(len(groups), MOST_FOLDS)
    identity = np.eye(weights.shape[1])
    products, within = np.zeros((2, 2 * len(identity), 2 * len(identity)))
    for fold in range(folds):
        held = Moments.pool(groups[fold::folds])
        rest = pooled.without(held)
        try:
            pair = block_diag(_learn(sources, rest).weights, identity)
        except FitError:  # The groups left out hold all of some class.
            return _own_calibration(pooled, weights)
        products += pair.T @ scatter_about(held, rest.mean) @ pair
        within += pair.T @ held.scatter @ pair
    pair = block_diag(weights, identity)
    slope = min(_slope(within), _slope(pair.T @ pooled.scatter @ pair))
    residual = residual_map(slope * identity)
    return slope, residual.T @ products @ residual / pooled.people


def _own_calibration(moments: Moments, weights: Array) -> tuple[float, Array]:
    """The same from the fit's own people, less the optimism of a ridge fit to them (Mallows)."""
    ridge = Ridge.tuned([moments], len(weights))
    freedom = ridge.path.degrees_of_freedom(ridge.penalty)
    pair = block_diag(weights, np.eye(weights.shape[1]))
    slope = _slope(pair.T @ moments.scatter @ pair, optimism=freedom * ridge.error_within)
    residual = residual_map(slope * weights)
    error = residual.T @ moments.scatter @ residual / moments.people
    return slope, error * max(ridge.error_within / np.trace(error), 1)


def _slope(products: Array, optimism: float = 0) -> float:
    """Of the target on its predictions, from the products of (predictions, target)."""
    (predicted, shared), (_, true) = (np.hsplit(half, 2) for half in np.vsplit(products, 2))
    return max(np.trace(shared) - optimism, 0) / np.trace(predicted + NEGLIGIBLE * true)


def _arrangement(loadings: Array) -> Array:
    """A signed permutation that sorts the factors by size and makes their skew positive."""
    signs = np.where(np.sum(loadings**3, axis=0) < 0, -1.0, 1.0)
    return np.diag(signs)[:, np.argsort(-np.sum(loadings**2, axis=0))]


def _explained(factors: Factors, columns: slice) -> float:
    """The share of the image's variance that a regression on these columns explains."""
    image = factors.views[0].columns
    cross = factors.scatter[columns, image]
    slopes = np.linalg.lstsq(factors.scatter[columns, columns], cross, rcond=NEGLIGIBLE)[0]
    return np.vdot(cross, slopes) / np.diag(factors.scatter)[image].sum()


METHOD = MethodSpec(
    description="Bayesian canonical correlation analysis of scan, site and target",
    fit=fit,
    models=(BayesianCCA,),
    statistics=(SecondMoments, SiteSums),
    protected=True,
    latent=True,
)
