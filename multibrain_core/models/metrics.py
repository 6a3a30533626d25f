"""A method's scores, from the totals of `statistics.reporting.validation`."""

from typing import Self

import numpy as np

from multibrain_core.data.sample import Target
from multibrain_core.statistics.reporting.validation import Agreement, Loss, Separation
from multibrain_core.values import Value

CONSTANT = 1e-20
"""A predictor whose squares sum to less, in units of the target's variance, has no correlation."""


class Scores(Value):
    """One method's accuracy on people who were held out.

    A score is absent where it does not apply, is undefined, or would rest on too few people.
    """

    people: int | None = None
    mae: float | None = None
    r: float | None = None
    """Within sites and scanners."""
    coverage: float | None = None
    width: float | None = None
    """Of the 90% intervals, on average."""
    auc: float | None = None
    """Within sites and scanners."""
    balanced_accuracy: float | None = None
    brier: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    """With two classes: the share of the second, and of the first, that is predicted rightly."""
    recall: dict[str, float] | None = None
    """The same for each class that is present."""

    @property
    def loss(self) -> float:
        """What methods are ranked by: the mean absolute error, or the Brier score."""
        loss = self.brier if self.mae is None else self.mae
        assert loss is not None
        return loss

    @classmethod
    def of(
        cls, method: int, loss: Loss, detail: Agreement | Separation | None, target: Target
    ) -> Self:
        """The scores of the method with this index, from the totals over all methods."""
        people = round(loss.people)
        mean_loss = loss.loss[method] / people
        if detail is None:
            return cls(people=people, brier=mean_loss)
        if isinstance(detail, Agreement):
            spreads = detail.predicted_squares[method] * detail.true_squares
            return cls(
                people=people,
                mae=mean_loss * target.scale,
                r=detail.products[method] / np.sqrt(spreads) if spreads > CONSTANT else None,
                coverage=detail.covered[method] / people,
                width=detail.width[method] / people * target.scale,
            )
        counts = zip(target.classes, detail.correct[method], detail.members, strict=True)
        recall = {name: correct / members for name, correct, members in counts if members}
        first, second = target.classes if len(target.classes) == 2 else ("", "")
        ranked = detail.ranked.sum()
        return cls(
            people=people,
            auc=detail.auc[method] / ranked if ranked else None,
            balanced_accuracy=np.mean(list(recall.values())) if len(recall) > 1 else None,
            brier=mean_loss,
            sensitivity=recall.get(second),
            specificity=recall.get(first),
            recall=recall,
        )
