"""`bayesian-cca`: one latent space behind a person's scan, site and target.

The model is `models.generative`: a scan is the sum of a target view, which may be curved, a site
view and the scan's private variation. A new site infers its own site view together with its
people's targets, and that gives the predictions.

Group factor analysis of the scan, the target, the site and any covariates then splits the sources'
variation into factors. One that moves the scan and the site but not the target is a scanner effect.
A person's coordinates are the factors of their scan once its site view is removed, so that sites
differ in them only as their populations do.
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag, null_space

from multibrain_core.data.sample import Sample
from multibrain_core.errors import FitError
from multibrain_core.federation.sources import Sources
from multibrain_core.models.base import Model, ModelMap
from multibrain_core.models.calibration import SiteMeans, source_moments
from multibrain_core.models.generative.classes import GenerativeClasses
from multibrain_core.models.generative.numbers import GenerativeNumbers
from multibrain_core.models.generative.patterns import Noise
from multibrain_core.models.generative.sites import SiteMoments
from multibrain_core.models.linear import Linear
from multibrain_core.numerics.factor_analysis import Factors, analyse, infer
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.spread import TargetSpread
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array, Value

MOST_FACTORS = 40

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
    """The generative model of scans, with latent factors and the loadings that explain them."""

    kind: Literal["bayesian-cca"] = "bayesian-cca"
    predictor: GenerativeNumbers | GenerativeClasses | Linear = Field(
        discriminator="kind", validation_alias="linear"
    )
    """A linear one only in the files of release 0.1.0, which estimated no site's view."""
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
        """The expected factors E[z] given the scan less its site view: (people, factors)."""
        site = None if isinstance(self.predictor, Linear) else self.predictor.posterior
        return (x - self.centre - (site.offset if site else 0)) @ self.projection

    def predict(self, x: Array) -> Array:
        return self.predictor.predict(x)

    def adapt(self, sample: Sample) -> Self:
        return self.replace(predictor=self.predictor.adapt(sample))

    def remarks(self, sample: Sample) -> list[str]:
        return self.predictor.remarks(sample)

    def maps(self) -> list[ModelMap]:
        image, target = self.loadings["image"].mean, self.loadings["target"].mean
        contrasts = target[1:] - target[0] if len(target) > 1 else target
        maps = [ModelMap("target-factors", contrasts @ image.T, by_class=True)]
        if site := self.loadings.get("site"):
            maps.append(ModelMap("site-factors", site.mean @ image.T, by_class=False))
        return maps

    def summary(self) -> dict[str, float | str]:
        return {
            "factors": float(self.projection.shape[1]),
            "variance due to target": self.target_share,
            "variance due to site": self.site_share,
            "variance due to neither": 1 - self.target_share - self.site_share,
        }


async def fit(sources: Sources) -> BayesianCCA | GenerativeNumbers | GenerativeClasses:
    """Fit the generative model, and then the factors, which are arranged by size.

    Validation needs only predictions, and so no factors.
    """
    sources, target = sources.per_scanner(), sources.target
    noise = Noise.of(await SiteMoments.gather(sources))
    model = GenerativeClasses.of(noise) if target.classes else GenerativeNumbers.of(noise, target)
    if sources.held_out:
        return model

    groups, sites = await source_moments(sources)
    pooled = Moments.pool(groups)
    factors, decoders = _learn(sources, pooled, sites)
    views = dict(zip(decoders, factors.views, strict=True))
    projection, _ = infer(factors.views[: list(views).index("target")])
    arrange = _arrangement(factors.views[0].loadings)
    loadings = {}
    for name, view in views.items():
        decoder = decoders[name]
        variances = np.outer(np.sum(decoder**2, axis=1), np.diag(view.covariance) @ arrange**2)
        mean = decoder @ view.loadings @ arrange
        loadings[name] = Loadings(mean=mean, deviation=np.sqrt(variances))
    first = views["target"].columns
    target_share = _explained(factors, first)
    return BayesianCCA(
        predictor=model,
        centre=pooled.mean[: sources.dimensions],
        projection=projection @ arrange,
        loadings=loadings,
        sites=tuple(sources.sites),
        target_share=target_share,
        site_share=_explained(factors, slice(first.start, None)) - target_share,
    )


def _learn(
    sources: Sources, moments: Moments, sites: SiteMeans
) -> tuple[Factors, dict[str, Array]]:
    """Fit the views, with the target and the site coded to have identity covariance.

    Also returns, for each view in order, the map from its columns to the units of `Loadings`.
    """
    d, people = sources.dimensions, moments.people
    if not np.all(np.diag(moments.scatter)[d:] > NEGLIGIBLE * np.diag(moments.products)[d:]):
        raise FitError("the target is constant, or lacks a class, at the sources")
    if sources.target.classes:
        coder, decoder = _whitening(moments.mean[d:])
    else:
        coder, decoder = np.sqrt(people / moments.scatter[d:, d:]), np.eye(1)
    widths = {"image": d - sources.covariates, "covariates": sources.covariates}
    decoders = {name: np.eye(width) for name, width in widths.items() if width}
    decoders["target"] = decoder
    coder = block_diag(np.eye(d), coder)
    scatter = coder.T @ moments.scatter @ coder

    if len(sites.people) > 1:
        site_coder, decoders["site"] = _whitening(sites.people / people)
        cross = (site_coder.T * sites.people) @ (sites.means - moments.mean) @ coder
        scatter = np.block([[scatter, cross.T], [cross, people * np.eye(len(cross))]])
    floors = [LEAST_SITE_NOISE if name == "site" else LEAST_NOISE for name in decoders]
    factors = analyse(
        scatter, people, [each.shape[1] for each in decoders.values()], floors, MOST_FACTORS
    )
    return factors, decoders


def _whitening(rates: Array) -> tuple[Array, Array]:
    """Two (levels, levels − 1) maps: centred indicators to uncorrelated columns, and back."""
    roots = np.sqrt(rates)[:, None]
    basis = null_space(roots.T)
    return basis / roots, basis * roots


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
    models=(BayesianCCA, GenerativeNumbers, GenerativeClasses),
    statistics=(SecondMoments, SiteSums, TargetSpread),
    protected=True,
    latent=True,
)
