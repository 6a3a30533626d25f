"""Averages of models that are wrong in different ways."""

from typing import Literal, Self

import numpy as np
from scipy.special import softmax

from multibrain_core.data.sample import Sample
from multibrain_core.methods.hierarchical.ridge import ScaledRidge
from multibrain_core.models.base import Model
from multibrain_core.models.generative.classes import GenerativeClasses
from multibrain_core.models.generative.numbers import (
    NORMAL_HALF_WIDTH,
    GenerativeNumbers,
)
from multibrain_core.values import Array

LABEL_WEIGHT = 0.5
"""What a label counts for in weighing the members, each of which has been adapted to it."""

DISAGREEMENT = 1.35
"""Tuned on public data. The variance between so few members understates their error by this."""


class NumbersAverage(Model):
    """The average of generative models of a numeric target, and of a ridge regression."""

    kind: Literal["hierarchical-numbers"] = "hierarchical-numbers"
    generative: tuple[GenerativeNumbers, ...]
    ridge: ScaledRidge
    weights: Array
    """Of the members in that order: equal, until a site's scanner and labels judge them."""

    def adapt(self, sample: Sample) -> Self:
        generative = tuple(member.adapt(sample) for member in self.generative)
        adapted = self.replace(generative=generative, ridge=self.ridge.adapt(sample))
        # The ridge takes the whole of a scanner's offset for the target.
        site, evidence = generative[0].posterior, np.zeros(len(self.weights))
        evidence[-1] = np.log(site.usualness) if site else 0
        if len(known := sample.only(sample.labelled)):
            # The likelihood of Laplace errors, each member with a scale of its own.
            errors = np.abs(adapted.each(known.x)[..., 0] - known.y).mean(axis=1)
            evidence -= LABEL_WEIGHT * (len(known) - 1) * np.log(errors + np.finfo(float).tiny)
        return adapted.replace(weights=softmax(evidence))

    def predict(self, x: Array) -> Array:
        return self._average(self.each(x))

    def each(self, x: Array) -> Array:
        """Each member's predictions: (members, people, 3)."""
        each = [*(member.predict(x) for member in self.generative), self.ridge.predict(x)]
        return np.clip(each, *self._plausible)

    def summary(self) -> dict[str, float | str]:
        return self.generative[0].summary() | {"ridge_scale": "log" if self.ridge.log else "plain"}

    def remarks(self, sample: Sample) -> list[str]:
        if not len(sample):
            return []
        predictions = self._average(each := self.each(sample.x))
        shifts = each[..., 0].mean(axis=1) - predictions[:, 0].mean()
        shared = np.mean(list(map(GenerativeNumbers.shared_variance, self.generative, each)))
        return list(self.generative[0].warnings(predictions, shared + self.weights @ shifts**2))

    @property
    def _plausible(self) -> tuple[float, float]:
        lows, highs = zip(*(member.plausible for member in self.generative), strict=True)
        return min(lows), max(highs)

    def _average(self, each: Array) -> Array:
        medians = each[..., :1]
        centre = np.tensordot(self.weights, medians, 1)
        # The first member's interval holds the site's doubt. It widens where members differ.
        between = DISAGREEMENT * np.tensordot(self.weights, (medians - centre) ** 2, 1)
        reach = np.sqrt((each[0, :, 1:] - medians[0]) ** 2 + NORMAL_HALF_WIDTH**2 * between)
        return np.hstack([centre, centre + reach * [-1, 1]]).clip(*self._plausible)


class ClassesAverage(Model):
    """The average of generative models of classes. The first speaks for them all."""

    kind: Literal["hierarchical-probabilities"] = "hierarchical-probabilities"
    generative: tuple[GenerativeClasses, ...]

    def adapt(self, sample: Sample) -> Self:
        return self.replace(generative=tuple(member.adapt(sample) for member in self.generative))

    def predict(self, x: Array) -> Array:
        return np.mean([member.predict(x) for member in self.generative], axis=0)

    def rate_interval(self) -> Array:
        """A 90% interval for the share of each class at the site: (classes, 2)."""
        return self.generative[0].interval

    def summary(self) -> dict[str, float | str]:
        return self.generative[0].summary()

    def remarks(self, sample: Sample) -> list[str]:
        return self.generative[0].remarks(sample)
