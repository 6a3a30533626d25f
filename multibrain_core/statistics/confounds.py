"""What a fold needs to fit the features on the confounds."""

from typing import Literal, NamedTuple

from multibrain_core.sample import Sample
from multibrain_core.statistics.base import Reach, Statistic
from multibrain_core.statistics.gradient import with_intercept
from multibrain_core.study import Study
from multibrain_core.values import Array


class Products(NamedTuple):
    with_confounds: Array
    """(confounds + 1, predictors + 1): both sides end in a column of ones."""


class ConfoundProducts(Statistic[Products]):
    """Cross-products of the confounds with the predictors, over the reference class or everyone."""

    kind: Literal["confound-products"] = "confound-products"
    total = Products
    reach = Reach.GROUP

    confounds: tuple[int, ...]
    reference: int | None

    @classmethod
    def serves(cls, study: Study) -> bool:
        return bool(study.adjust_for)

    def compute(self, sample: Sample) -> Products:
        x = sample.x if self.reference is None else sample.x[sample.y == self.reference]
        return Products(with_intercept(x[:, list(self.confounds)]).T @ with_intercept(x))

    def classwise(self) -> bool:
        return True
