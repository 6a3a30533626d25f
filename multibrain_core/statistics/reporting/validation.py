"""How well each method predicted people while their group was held out.

Correlation and AUC are summed within sites and scanners. Across them, they would reward a method
for recognising a scanner, and punish it for the differences between the folds' models.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from multibrain_core.data.sample import HeldOutSample, Reads
from multibrain_core.numerics.ranks import ranks
from multibrain_core.statistics.base import Reach, Stage, Statistic, Total
from multibrain_core.statistics.releases import Counts, Flags, Releases, Scalars, Sizes
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Mask

MOST_STEPS = 20


class _OfMethods(Statistic[Total]):
    reads = Reads.TARGET | Reads.PREDICTIONS
    stage = Stage.VALIDATING

    scored: tuple[str, ...]

    def predictions(self, sample: HeldOutSample) -> Array:
        """(methods, people, columns), a numeric target in units of its scale."""
        predictions = np.array([sample.predictions[method] for method in self.scored])
        predictions[~np.isfinite(predictions)] = 0  # `Losses` reports these methods as failed
        return predictions if sample.target.classes else predictions / sample.target.scale

    def losses(self, sample: HeldOutSample) -> Array:
        """(methods, people): the absolute error, or the Brier score."""
        predictions, classes = self.predictions(sample), len(sample.target.classes)
        if not classes:
            return np.abs(predictions[..., 0] - _truth(sample))
        # With two classes the custom is to count the error once.
        return np.sum((predictions - sample.outcomes) ** 2, axis=2) / (2 if classes == 2 else 1)


def _truth(sample: HeldOutSample) -> Array:
    return sample.truth / sample.target.scale


def _strata(sample: HeldOutSample) -> Iterator[Mask]:
    """The sets of people whom one adapted model predicted."""
    return (sample.stratum == stratum for stratum in np.unique(sample.stratum))


class Loss(NamedTuple):
    """A number of people, and each method's summed loss on them."""

    people: float
    loss: Array
    failed: Array
    """1 for a method that gave no finite prediction for someone."""


class Losses(_OfMethods[Loss]):
    """Each method's summed error at the site."""

    kind: Literal["losses"] = "losses"
    total = Loss
    reach = Reach.SITE

    def releases(self, sizes: Sizes) -> Releases:
        return {
            "people": Counts(),
            "loss": Scalars(len(self.scored)),
            "failed": Flags(len(self.scored)),
        }

    def compute(self, sample: HeldOutSample) -> Loss:
        failed = [not np.isfinite(sample.predictions[method]).all() for method in self.scored]
        return Loss(len(sample), self.losses(sample).sum(axis=1), np.array(failed, dtype=float))


class Paired(NamedTuple):
    """The summed cross-products of the methods' losses."""

    products: Array


class PairedLosses(_OfMethods[Paired]):
    """Cross-products of the methods' errors, which say whether two methods really differ."""

    kind: Literal["paired-losses"] = "paired-losses"
    total = Paired
    reach = Reach.EVERYONE

    def releases(self, sizes: Sizes) -> Releases:
        return {"products": Scalars(len(self.scored) ** 2)}

    def compute(self, sample: HeldOutSample) -> Paired:
        losses = self.losses(sample)
        return Paired(losses @ losses.T)


class Agreement(NamedTuple):
    """Sums for each method's coverage, interval width and correlation with the target."""

    covered: Array
    width: Array
    products: Array
    predicted_squares: Array
    true_squares: float


class RegressionScores(_OfMethods[Agreement]):
    """Each method's interval coverage and width, and its correlation with the target."""

    kind: Literal["regression-scores"] = "regression-scores"
    total = Agreement
    reach = Reach.SITE

    @classmethod
    def serves(cls, study: Study) -> bool:
        return not study.classes and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        each = dict.fromkeys(("width", "products", "predicted_squares"), Scalars(len(self.scored)))
        return {"covered": Counts(len(self.scored)), **each, "true_squares": Scalars()}

    def compute(self, sample: HeldOutSample) -> Agreement:
        predicted, lower, upper = np.moveaxis(self.predictions(sample), 2, 0)
        truth, y = _truth(sample), sample.y / sample.target.scale
        covered = np.sum((lower <= truth) & (truth <= upper), axis=1).astype(float)
        for rows in _strata(sample):
            y[rows] -= y[rows].mean()
            predicted[:, rows] -= predicted[:, rows].mean(axis=1, keepdims=True)
        width = np.sum(upper - lower, axis=1)
        return Agreement(covered, width, predicted @ y, np.sum(predicted**2, axis=1), np.sum(y**2))


class Separation(NamedTuple):
    """Sums for each method's accuracy by class, and for its AUC."""

    members: Array
    """(classes,)."""
    correct: Array
    """(methods, classes)."""
    ranked: Array
    """(classes,): those of them on scanners with more than one class."""
    auc: Array
    """(methods,): summed over those people. With more than two classes, one against the rest."""


class ClassScores(_OfMethods[Separation]):
    """Each method's AUC, and how many people of each class it got right."""

    kind: Literal["class-scores"] = "class-scores"
    total = Separation
    reach = Reach.SITE
    by_class = True

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.classes) and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        methods, classes = len(self.scored), sizes.outcomes
        return {
            "members": Counts(classes),
            "correct": Counts(methods * classes),
            "ranked": Counts(classes),
            "auc": Scalars(methods),
        }

    def compute(self, sample: HeldOutSample) -> Separation:
        probabilities, outcomes = self.predictions(sample), sample.outcomes
        ranked, auc = np.zeros(outcomes.shape[1]), np.zeros(len(self.scored))
        for rows in _strata(sample):
            present = np.flatnonzero(outcomes[rows].any(axis=0))
            if len(present) > 1:
                each = [_auc(probabilities[:, rows, k], sample.y[rows] == k) for k in present]
                ranked += outcomes[rows].sum(axis=0)
                auc += rows.sum() * np.mean(each, axis=0)
        correct = (probabilities.argmax(axis=2) == sample.y) @ outcomes
        return Separation(outcomes.sum(axis=0), correct, ranked, auc)


class Probabilities(NamedTuple):
    """Each is (methods, classes), and p is the probability that the class was given."""

    sums: Array
    squares: Array
    of_members: Array
    """Σ p over the people of the class."""


class ProbabilitySums(_OfMethods[Probabilities]):
    """Sums of each method's probabilities, which say whether they are too bold or too timid."""

    kind: Literal["probability-sums"] = "probability-sums"
    total = Probabilities
    reach = Reach.EVERYONE

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.classes) and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return dict.fromkeys(Probabilities._fields, Scalars(len(self.scored) * sizes.outcomes))

    def compute(self, sample: HeldOutSample) -> Probabilities:
        p = self.predictions(sample)
        return Probabilities(p.sum(axis=1), np.sum(p**2, axis=1), np.sum(p * sample.outcomes, 1))


class Curve(NamedTuple):
    """Sums for each method's ROC curve."""

    people: float
    specificity: Array
    """(methods, steps), summed over those people."""


class RocCurve(_OfMethods[Curve]):
    """Each method's specificity, in equal steps of its sensitivity for one class."""

    kind: Literal["roc-curve"] = "roc-curve"
    total = Curve
    reach = Reach.EVERYONE

    of_class: NonNegativeInt
    steps: int = Field(ge=1, le=MOST_STEPS)

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.classes) and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"people": Counts(), "specificity": Scalars(len(self.scored) * self.steps)}

    def compute(self, sample: HeldOutSample) -> Curve:
        scores = self.predictions(sample)[:, :, self.of_class].round(12)
        people, specificity = 0, np.zeros((len(self.scored), self.steps))
        for rows in _strata(sample):
            members = sample.y[rows] == self.of_class
            if members.any() and not members.all():
                people += members.sum()
                specificity += [members.sum() * self._steps(s, members) for s in scores[:, rows]]
        return Curve(people, specificity)

    def effective_size(self, people: int) -> float:
        return people / self.steps

    def _steps(self, scores: Array, members: Mask) -> Array:
        """The mean of the ROC curve over each step. Tied scores give a straight line."""
        thresholds = np.append(np.inf, np.unique(scores)[::-1])[:, None]
        sensitivity = np.mean(scores[members] >= thresholds, axis=1)
        specificity = np.mean(scores[~members] < thresholds, axis=1)
        fine = (np.arange(self.steps * 50) + 0.5) / (self.steps * 50)
        return np.interp(fine, sensitivity, specificity).reshape(self.steps, -1).mean(axis=1)


def _auc(scores: Array, members: Mask) -> Array:
    """The Mann-Whitney statistic for each row of scores. Rounding errors break no tie."""
    inside, outside = members.sum(), (~members).sum()
    total = ranks(scores.round(12).T)[members].sum(axis=0)
    return (total - inside * (inside + 1) / 2) / (inside * outside)
