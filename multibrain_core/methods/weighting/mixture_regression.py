"""`mixture-regression`: find and ignore another relation (Storkey, Sugiyama 2007).

The sources' people come from two families of Gaussian components, each family with a regression
of its own. A target site's people come from one family only, in other proportions. The sources fit
the mixture by expectation maximisation. A target site then weighs the two families by how well they
explain its scans and its labels, with its proportions integrated out, and releases nothing.
"""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.linalg import solve
from scipy.special import logsumexp, softmax

from multibrain_core.data.mixture import FAMILIES, Mixture
from multibrain_core.data.sample import Sample, Target
from multibrain_core.federation.rounds import together
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import pooled
from multibrain_core.models.base import Model
from multibrain_core.models.linear import Linear
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.gradients.mixture import Expected, MixtureLikelihood, MixtureSums
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import MethodSpec
from multibrain_core.values import Array

DIRECTIONS = 4
"""The components live in this many principal components of the predictors."""

MOST_STEPS = 20
MOST_RETREATS = 6
"""Steps that were too long, or responsibilities that were too sharp. Each costs a round."""

SETTLED = 0.2
"""A gain in the log posterior that is not worth another step."""

LEAST_VARIANCE = 0.01
"""Of a component or about a regression, as a share of the same without a mixture."""

PROPORTIONS = np.linspace([0.025, 0.975], [0.975, 0.025], 20)
"""A uniform prior on a target site's proportions of a family's two components."""


class MixtureRegression(Model):
    """Two families' regressions, weighted by how likely a site is to come from each."""

    kind: Literal["mixture-regression"] = "mixture-regression"
    linear: Linear
    """The regressions averaged by `families`. Its intervals are as wide as the pooled fit's."""
    mixture: Mixture | None = None
    """None if the disclosure rules left no room for one."""
    families: Array
    """The probability that the site's people come from each."""

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        adapted = self
        if self.mixture:
            families = softmax(self._evidence(self.mixture, sample))
            adapted = self.averaged(self.mixture, families, sample.target)
        return adapted.replace(linear=adapted.linear.adapt(sample))

    def averaged(self, mixture: Mixture, families: Array, target: Target) -> Self:
        """This model with the mixture's regressions, averaged by the families' probabilities."""
        *weights, intercept = (mixture.coefficients @ families)[:, None]
        linear = self.linear.replace(
            weights=np.array(weights) * target.scale, intercept=target.restore(intercept)
        )
        return self.replace(linear=linear, mixture=mixture, families=families)

    def summary(self) -> dict[str, float | str]:
        if not self.mixture:
            return {"fit": "that of pooled, since the disclosure rules left no room for a mixture"}
        return {"share of the larger family": float(self.mixture.proportions.sum(axis=1).max())}

    def _evidence(self, mixture: Mixture, sample: Sample) -> Array:
        """The log posterior of each family, up to a constant."""
        densities = mixture.log_densities(sample.x)[:, :, None] + np.log(PROPORTIONS)
        scans = logsumexp(np.logaddexp.reduce(densities, axis=-1).sum(axis=0), axis=-1)
        # The labels share an offset of the site.
        residuals = mixture.residuals(sample.only(sample.labelled))
        offset, count = self.linear.offset_variance / sample.target.scale**2, len(residuals)
        shared = mixture.noise + count * offset
        misfit = np.sum(residuals**2, axis=0) - offset * residuals.sum(axis=0) ** 2 / shared
        labels = -(misfit / mixture.noise + (count - 1) * np.log(mixture.noise) + np.log(shared))
        return np.log(mixture.proportions.sum(axis=1)) + scans + labels / 2


class _Problem(NamedTuple):
    """What stays fixed during expectation maximisation: moments, start and prior."""

    moments: Moments
    """Of the predictors."""
    start: Mixture
    precision: Array
    """Of the prior on a regression's coefficients, which is the pooled fit's."""

    def log_prior(self, mixture: Mixture) -> float:
        """The log prior of the regressions' coefficients, up to a constant."""
        return -np.sum(self.precision @ mixture.coefficients**2) / 2

    def maximised(self, mixture: Mixture, expected: Expected) -> Mixture:
        """The components and the noise at their best, and a Newton step for each regression."""
        moments, directions, people = self.moments, mixture.directions, expected.people
        last = moments.sums @ directions - expected.sums.sum(axis=1)
        means = np.vstack([expected.sums.T, last]).reshape(mixture.means.shape) / people[..., None]
        squares = np.sum(directions * (moments.products @ directions), axis=0)
        variances = (squares - np.tensordot(people, means**2)) / moments.people
        noise = expected.squares / people.sum(axis=1)
        mixture = mixture.replace(
            proportions=people / moments.people,
            means=means,
            variances=np.maximum(variances, LEAST_VARIANCE * self.start.variances),
            noise=np.maximum(noise, LEAST_VARIANCE * self.start.noise),
        )
        slopes = expected.gradient / mixture.noise + self.precision[:, None] * mixture.coefficients
        steps = [
            solve(self._gram(mixture, family) / noise + np.diag(self.precision), slope)
            for family, (noise, slope) in enumerate(zip(mixture.noise, slopes.T, strict=True))
        ]
        return mixture.replace(coefficients=mixture.coefficients - np.column_stack(steps))

    def _gram(self, mixture: Mixture, family: int) -> Array:
        """A guess at a family's X'X: its components' in their directions, and else everyone's."""
        moments, directions = self.moments, mixture.directions
        shares, means = mixture.proportions[family], mixture.means[family]
        covariance = moments.scatter / moments.people
        # The directions are principal components of unit variance, so this maps back from them.
        loadings = covariance @ directions
        covariance = covariance + (loadings * (mixture.variances - 1)) @ loadings.T
        centres = moments.mean + (means - moments.mean @ directions) @ loadings.T
        products = shares.sum() * covariance + (centres.T * shares) @ centres
        own = Moments(shares.sum(), shares @ centres, products)
        return moments.people * own.gram(len(covariance))


async def fit(sources: Sources) -> MixtureRegression:
    """Start from the pooled fit, and fit the mixture as far as the disclosure rules allow."""
    linear = await pooled.fit(sources)
    model = MixtureRegression(linear=linear, families=np.ones(1))
    if not linear.noise_variance:
        return model
    moments = Moments.pool(await sources.by_group(SecondMoments()))
    problem = _problem(moments.select(list(range(sources.dimensions))), linear, sources.target)
    mixture = await _expectation_maximisation(sources, problem)
    if mixture is problem.start:
        return model
    larger = np.eye(FAMILIES)[mixture.proportions.sum(axis=1).argmax()]
    return model.averaged(mixture, larger, sources.target)


def _problem(moments: Moments, linear: Linear, target: Target) -> _Problem:
    """Start from the pooled fit. One direction parts the families, and the next their halves."""
    assert linear.noise_variance is not None
    assert linear.penalty is not None
    variances, vectors = np.linalg.eigh(moments.scatter / moments.people)
    leading = np.flatnonzero(variances > 1e-9 * variances.max())[::-1][:DIRECTIONS]
    directions = vectors[:, leading] / np.sqrt(variances[leading])
    directions *= np.sign(directions.T @ np.sqrt(np.arange(1, len(directions) + 1)))
    axes, halves = np.eye(len(leading)), np.array([-1, 1])
    offsets = 0.7 * halves[:, None, None] * axes[0] + 0.4 * halves[:, None] * axes[1 % len(axes)]
    plain = np.vstack([linear.weights, linear.intercept - target.centre]) / target.scale
    noise = linear.noise_variance / target.scale**2
    start = Mixture(
        directions=directions,
        proportions=np.full((FAMILIES, 2), 1 / (2 * FAMILIES)),
        means=moments.mean @ directions + offsets,
        variances=1 - np.mean(offsets**2, axis=(0, 1)),
        coefficients=np.tile(plain, FAMILIES),
        noise=np.full(FAMILIES, noise),
    )
    return _Problem(moments, start, np.append(np.full(len(directions), linear.penalty / noise), 0))


async def _expectation_maximisation(sources: Sources, problem: _Problem) -> Mixture:
    """The last mixture whose posterior was seen to rise. A step that lowers it is halved."""
    best = trial = problem.start
    cost = sources.vectors(MixtureSums(mixture=best, sharpness=1))
    allowance = sources.vector_allowance(METHOD.vectors)
    steps, retreats = min(int(allowance / cost), MOST_STEPS), MOST_RETREATS
    value, sharpness = -np.inf, 1.0
    while retreats and (steps or trial is not best):
        # The likelihood's round also shows on how many people the next step would rest.
        step = MixtureSums(mixture=trial, sharpness=sharpness)
        requests: list[Any] = [sources.total(step.weights()), sources.effective_n(step)]
        found, _ = await together(requests)
        gain = found.log_likelihood + problem.log_prior(trial) - value
        if gain < 0:
            trial = trial.replace(coefficients=(trial.coefficients + best.coefficients) / 2)
            retreats -= 1
            continue
        best, value = trial, found.log_likelihood + problem.log_prior(trial)
        if not steps or gain < SETTLED:
            break
        # Even the open policy cannot update a component that has lost all its people.
        expected = await sources.gradient(step) if found.effective_size else None
        if expected is None:
            value, sharpness, retreats = -np.inf, sharpness / 2, retreats - 1
            continue
        trial, steps = problem.maximised(best, expected), steps - 1
    return best


METHOD = MethodSpec(
    description="mixture regression (Storkey and Sugiyama 2007)",
    fit=fit,
    models=(MixtureRegression,),
    statistics=(SecondMoments, MixtureLikelihood, MixtureSums),
    only="regression",
    vectors=0.5,
)
