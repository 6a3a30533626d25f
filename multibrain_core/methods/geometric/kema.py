"""`kema`: kernel manifold alignment (Tuia and Camps-Valls 2016), for sites with any features.

Each site maps its subjects into one latent space by functions of its own kernel. The sources'
maps minimise

    ((1 − μ) roughness + μ scatter within classes) / total scatter,

a generalised eigenproblem that needs only each site's class sums in a private basis. A numeric
target is binned. That gives every label a place in the space. A new site then finds a smooth map
that takes its labelled subjects to their places, and reads the others' labels off it. This is a
Gaussian regression with roughness as its prior, so it gives intervals and probabilities too.
"""

from abc import abstractmethod
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import exprel, softmax, stdtrit

from multibrain_core.data.kernels import KernelMap, measures, smooth_basis
from multibrain_core.data.sample import Sample
from multibrain_core.errors import FitError
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import mean
from multibrain_core.methods.geometric.alignment import align, axes, prior_variances, smoothness
from multibrain_core.models.base import COVERAGE, Model
from multibrain_core.numerics.moments import Moments
from multibrain_core.numerics.temperature import DEVIATES, RATES_WEIGHT, sharpness, site_rates
from multibrain_core.statistics.sums.kernel_moments import (
    MOST_BINS,
    MOST_FUNCTIONS,
    Binned,
    KernelMoments,
)
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

NOISE_WEIGHT = 2
"""The sources' noise counts as this many of a site's labels."""
LEAST_OFFSET = 1.0
"""Few sources can miss how far sites differ, so an offset has at least the target's variance."""
MOST_EXPLAINED = 0.9

SIGNAL_SD = 1.5
"""A site with a narrow range of a numeric target has less signal: the spread of its logarithm."""
SHARPNESS_SD = 0.5

BENDS = np.linspace(-1, 1, 9)
"""A numeric target u, standardised, has the place (exp(bend · u) − 1)/bend."""


class Block(NamedTuple):
    """A site's map onto one axis. The last coefficient is the constant's."""

    coefficients: Array
    covariance: Array
    """Relative to the noise."""

    @classmethod
    def solve(cls, design: Array, places: Array, variances: Array) -> Self:
        """Minimise ‖design · a − places‖² + Σ a²/variances."""
        roots = np.sqrt(variances)
        scaled = design * roots
        covariance = np.outer(roots, roots) * np.linalg.inv(scaled.T @ scaled + np.eye(len(roots)))
        return cls(covariance @ design.T @ places, covariance)

    def without_each(self, design: Array, places: Array) -> Array:
        """The solution when each label in turn is left out: (labels, coefficients)."""
        pulls = design @ self.covariance
        misses = (places - design @ self.coefficients) / (1 - np.sum(pulls * design, axis=1))
        return self.coefficients - pulls * misses[:, None]


class _Kema(Model):
    """The labels' places in the latent space, and once adapted, a site's map to them."""

    baseline: Array = Field(alias="blind")
    """The prediction at a site without labels: the sources' mean or class rates."""
    places: Array
    """(classes or bins, axes)."""
    signals: Array
    knees: Array
    """For each axis, the prior of a map onto it (`alignment.prior_variances`)."""
    basis: KernelMap | None = None
    coefficients: Array | None = None
    """(functions + 1, axes). Both are a site's own, once it has adapted with labels."""

    def inputs(self, sample: Sample) -> Array:
        return measures(sample)

    def adapt(self, sample: Sample) -> Self:
        if not sample.labelled.any():
            return self
        basis, roughness = smooth_basis(sample, MOST_FUNCTIONS)
        variances = [
            prior_variances(roughness, signal, knee)
            for signal, knee in zip(self.signals, self.knees, strict=True)
        ]
        known, model = sample.only(sample.labelled), self.replace(basis=basis)
        return model._solved(model._design(measures(known)), known, variances)

    def predict(self, x: Array) -> Array:
        return (
            np.tile(self.baseline, (len(x), 1))
            if self.basis is None
            else self._read(self._design(x))
        )

    def coordinates(self, x: Array) -> Array:
        if self.coefficients is None:
            return np.zeros((len(x), self.places.shape[1]))
        return self._design(x) @ self.coefficients

    def summary(self) -> dict[str, float | str]:
        return {"explained at the sources": float(self.signals[0] / (1 + self.signals[0]))}

    def remarks(self, sample: Sample) -> list[str]:
        if self.basis is not None:
            return []
        return [
            "There are no labels to align by, so the scans were not used: "
            "everyone gets the sources' mean or class rates."
        ]

    def _design(self, x: Array) -> Array:
        assert self.basis is not None
        return np.column_stack([self.basis(x), np.ones(len(x))])

    @abstractmethod
    def _solved(self, design: Array, known: Sample, variances: list[Array]) -> Self:
        """This model with the map that takes the labelled subjects to their places."""

    @abstractmethod
    def _read(self, design: Array) -> Array:
        """The predictions for subjects with these values of the site's functions."""


class KemaClasses(_Kema):
    """KEMA for classes, with a latent axis for each class but one."""

    kind: Literal["kema-classes"] = "kema-classes"
    logits: Array | None = None
    """(functions + 1, classes)."""

    def _solved(self, design: Array, known: Sample, variances: list[Array]) -> Self:
        """Fisher's discriminant in the latent space, as sharp as left-out labels bear out."""
        places = known.outcomes @ self.places
        blocks, left_out = [], []
        for axis, prior in zip(places.T, variances, strict=True):
            blocks.append(Block.solve(design, axis, np.append(prior, 1 / RATES_WEIGHT)))
            left_out.append(
                np.sum((blocks[-1].without_each(design, axis) * design)[:, :-1], axis=1)
            )
        coefficients = np.column_stack([block.coefficients for block in blocks])

        rates = site_rates(self.baseline, known.outcomes)
        centres = self.places - rates @ self.places
        explained = np.minimum(np.sum(coefficients[:-1] ** 2, axis=0), MOST_EXPLAINED)
        slopes = centres / (1 - explained)
        intercept = -(slopes * centres) @ explained / 2
        evidence = np.column_stack(left_out) @ slopes.T + intercept
        logits = np.vstack([coefficients[:-1] @ slopes.T, intercept])
        logits *= sharpness(evidence, known.outcomes, rates, SHARPNESS_SD)
        logits[-1] += np.log(rates)
        return self.replace(coefficients=coefficients, logits=logits)

    def _read(self, design: Array) -> Array:
        assert self.logits is not None
        return softmax(design @ self.logits, axis=1)


class KemaRegression(_Kema):
    """KEMA for a numeric target, with one latent axis along which the target rises."""

    kind: Literal["kema-regression"] = "kema-regression"
    values: Array
    """The target at each of the places."""
    offset: float
    """The variance of a site's mean place, relative to the noise."""
    noise: float
    weight: float
    """The degrees of freedom behind `noise`."""
    covariance: Array | None = None

    def _solved(self, design: Array, known: Sample, variances: list[Array]) -> Self:
        places = _through(known.y, self.values, self.places[:, 0])
        weight = self.weight + len(known)

        def solve(deviate: float) -> tuple[Block, float, float]:
            """The block, the noise and the log posterior, with this much more signal."""
            prior = np.append(variances[0] * np.exp(SIGNAL_SD * deviate), self.offset)
            block = Block.solve(design, places, prior)
            squares = self.weight * self.noise + np.vdot(
                places, places - design @ block.coefficients
            )
            narrowing = np.linalg.slogdet(block.covariance / prior)[1]
            return block, squares / weight, (narrowing - weight * np.log(squares) - deviate**2) / 2

        grid = DEVIATES[::2]
        block, noise, _ = solve(softmax([solve(deviate)[2] for deviate in grid]) @ grid)
        return self.replace(
            coefficients=block.coefficients[:, None],
            covariance=block.covariance,
            noise=noise,
            weight=weight,
        )

    def _read(self, design: Array) -> Array:
        assert self.coefficients is not None
        assert self.covariance is not None
        variance = self.noise * (1 + np.sum(design @ self.covariance * design, axis=1))
        half = stdtrit(self.weight, (1 + COVERAGE) / 2) * np.sqrt(variance)
        places = design @ self.coefficients + np.outer(half, [0, -1, 1])
        return _through(places, self.places[:, 0], self.values)


async def fit(sources: Sources) -> KemaClasses | KemaRegression:
    """Gather each site's sums in its private basis, and place the labels in the latent space."""
    baseline = (await mean.fit(sources)).predict(np.zeros((1, sources.dimensions)))[0]
    answers = await sources.ask(KernelMoments(), sources.each_part)
    sites = [site for site in answers if len(site.people)]
    if sources.target.classes:
        return _classes(sites, baseline)
    if not sites:
        raise FitError("at every site the target is the same for all but a few people")
    moments = Moments.pool(await sources.by_group(SecondMoments())).select([sources.dimensions])
    return _regression(
        sites, baseline, np.sqrt(moments.scatter.item() / moments.people) * sources.target.scale
    )


def _classes(sites: list[Binned], rates: Array) -> KemaClasses:
    classes = [np.eye(len(rates))[site.labels.astype(int)] for site in sites]
    centres = align(sites, classes, len(rates) - 1)[1] if sites else np.zeros((len(rates), 0))
    places = axes(centres, rates)
    signals, knees = np.transpose([smoothness(sites, [c @ p for c in classes]) for p in places.T])
    return KemaClasses(baseline=rates, places=places, signals=signals, knees=knees)


def _regression(sites: list[Binned], baseline: Array, spread: float) -> KemaRegression:
    values, places = _scale(sites, baseline[0], spread)
    at_sites = [_through(site.labels, values, places) for site in sites]
    signal, knee = smoothness(sites, at_sites)
    people = np.array([site.people.sum() for site in sites])
    means = np.array([site.people @ at for site, at in zip(sites, at_sites, strict=True)]) / people
    between = min(people @ means**2 / people.sum(), MOST_EXPLAINED)
    noise = (1 - between) / (1 + signal)
    return KemaRegression(
        baseline=baseline,
        values=values,
        places=places[:, None],
        signals=np.array([signal]),
        knees=np.array([knee]),
        offset=max(between, LEAST_OFFSET) / noise,
        weight=NOISE_WEIGHT,
        noise=noise,
    )


def _scale(sites: list[Binned], centre: float, spread: float) -> tuple[Array, Array]:
    """Rising values of the target and their places, which have mean 0 and variance 1.

    The sites' bins join shared classes by the rank of their means. The classes' centres on the
    first axis are rough and need not rise, so the places are the smooth curve nearest to them.
    """
    labels = np.concatenate([site.labels for site in sites])
    people = np.concatenate([site.people for site in sites])
    ranks = (labels[:, None] > labels) @ people + (labels[:, None] == labels) @ people / 2
    shared = np.unique(ranks * MOST_BINS // people.sum(), return_inverse=True)[1]
    classes = np.eye(shared.max() + 1)[shared]
    if len(counts := people @ classes) < 3:
        return centre + spread * np.arange(2), np.arange(2.0)
    values, rates = people * labels @ classes / counts, counts / counts.sum()
    straight = (values - centre) / spread
    by_site = np.split(classes, np.cumsum([len(site.people) for site in sites])[:-1])
    axis = axes(align(sites, by_site, len(values) - 1)[1], rates)[:, 0]
    curves = straight * exprel(np.outer(BENDS, straight))
    curves -= (curves @ rates)[:, None]
    curves /= np.sqrt(curves**2 @ rates)[:, None]
    return values, curves[np.abs(curves @ (rates * axis)).argmax()]


def _through(points: Array, start: Array, end: Array) -> Array:
    """The rising broken line from `start` to `end`, continued beyond them at its mean slope."""
    beyond = points - points.clip(start[0], start[-1])
    return np.interp(points, start, end) + beyond * np.ptp(end) / np.ptp(start)


METHOD = MethodSpec(
    description="kernel manifold alignment (Tuia and Camps-Valls 2016)",
    fit=fit,
    models=(KemaClasses, KemaRegression),
    statistics=(SecondMoments, KernelMoments),
    needs_labels=True,
    own_features=True,
    latent=True,
)
