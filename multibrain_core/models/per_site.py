"""A linear model that the sources refitted, with weights, for each site of a study."""

from typing import Generic, Self, TypeVar

from multibrain_core.data.sample import Sample
from multibrain_core.models.base import Model
from multibrain_core.models.linear import Linear
from multibrain_core.values import Array, Value


class SiteFit(Value):
    """The fit for one target site."""

    linear: Linear
    effective_size: float
    """(Σw)²/Σw² over the sources."""


Fit = TypeVar("Fit", bound=SiteFit)


class FitPerSite(Model, Generic[Fit]):
    """A pooled linear model, with a weighted refit for each target site."""

    linear: Linear
    """The pooled fit, until the model is adapted to a site in `fits`."""
    fits: dict[str, Fit]

    def predict(self, x: Array) -> Array:
        return self.linear.predict(x)

    def adapt(self, sample: Sample) -> Self:
        if own := self.fits.get(sample.site):
            return self.replace(linear=own.linear.adapt(sample), fits={sample.site: own})
        return self.replace(linear=self.linear.adapt(sample), fits={})

    def remarks(self, sample: Sample) -> list[str]:
        if sample.site in self.fits or sample.is_source:
            return []
        return [
            "no weights were fitted for this site, so these are the predictions of pooled. "
            "Adapting needs the sources: the site must join a study as a target."
        ]
