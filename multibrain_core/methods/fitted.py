"""A model together with the adjustment for confounds under which it was fitted."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from multibrain_core.data.confounds import Adjustment
from multibrain_core.data.sample import Sample
from multibrain_core.models.base import Model
from multibrain_core.study.method_specs import METHODS
from multibrain_core.values import Array, Value

if TYPE_CHECKING:
    AnyModel = Model
else:
    _declared = (model for spec in METHODS.values() for model in (*spec.models, *spec.stored))
    AnyModel = Annotated[reduce(or_, _declared), Field(discriminator="kind")]


class Fitted(Value):
    """A model, and the adjustment for confounds that its inputs need."""

    model: AnyModel
    adjustment: Adjustment | None = None

    def adapt(self, sample: Sample) -> Self:
        """This model adapted to a site's subjects."""
        return self.replace(model=self.model.adapt(self._adjusted(sample)))

    def predict(self, sample: Sample) -> Array:
        """The predictions for these subjects, as `Model.predict` gives them."""
        return self.model.predict(self.model.inputs(self._adjusted(sample)))

    def coordinates(self, sample: Sample) -> Array | None:
        """Each subject's place in the model's latent space, if it has one."""
        return self.model.coordinates(self.model.inputs(self._adjusted(sample)))

    def remarks(self, sample: Sample) -> list[str]:
        """What the site should know about these predictions."""
        return self.model.remarks(self._adjusted(sample))

    def _adjusted(self, sample: Sample) -> Sample:
        return self.adjustment.apply(sample) if self.adjustment else sample
