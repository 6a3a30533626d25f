"""What a method returns."""

from abc import abstractmethod
from typing import NamedTuple, Self

from multibrain_core.data.sample import Sample
from multibrain_core.values import Array, Value

COVERAGE = 0.9
"""The probability of a prediction interval."""


class ModelMap(NamedTuple):
    """Something that a model has learned about each predictor, to be taken back to the brain."""

    kind: str
    rows: Array
    """(any, predictors), as covariances with the standardised predictors."""
    by_class: bool
    """Whether each row is a signed map: the target's, or a class's against the first. If not, the
    map is the root of their squares' sum."""


class Model(Value):
    """A fitted predictor, which a site applies to its own data alone.

    It holds nothing about single subjects. Its subclasses' `adapt`, `predict`, `inputs`,
    `coordinates`, `summary`, `maps` and `remarks` mean what they mean here.
    """

    kind: str

    @abstractmethod
    def adapt(self, sample: Sample) -> Self:
        """This model fitted to a site's subjects, any number of whom may have labels.

        The result can be saved, and stays at the site.
        """

    @abstractmethod
    def predict(self, x: Array) -> Array:
        """The predictions: a row a subject, independent of the others, adapted or not.

        Regression gives (prediction, lower, upper) in the target's units, and classification
        one probability a class.
        """

    def inputs(self, sample: Sample) -> Array:
        """What `predict` takes. A model that needs the unreduced or own columns picks those."""
        return sample.x

    def coordinates(self, x: Array) -> Array | None:
        """Each subject's place in the model's latent space, if it has one."""
        return None

    def summary(self) -> dict[str, float | str]:
        """The settings and findings worth a line in the results."""
        return {}

    def maps(self) -> list[ModelMap]:
        """Its own maps, beside the weights and the pattern that follow from `predict`."""
        return []

    def remarks(self, sample: Sample) -> list[str]:
        """What the site should know about the predictions of this adapted model."""
        return []
