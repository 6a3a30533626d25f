"""What a study of brain age found."""

from pydantic import Field

from multibrain_core.values import Value
from multibrain_server.analyses.association.results import AssociationResults


class Accuracy(Value):
    """How well age is predicted in people whom the model never saw, in the units of age."""

    people: int
    of_reference: bool
    """False where it is of everyone, since who the reference people are is protected."""
    mae: float
    mae_within: float
    """Without each scanner's mean error."""
    r: float
    """The correlation of predicted and true age, within scanners."""
    gap_sd: float


class BrainAgeResults(AssociationResults):
    """The content of results.json for brain age. Its associations are of the feature `gap`."""

    accuracy: Accuracy
    curve: dict[float, float]
    """At some ages, the mean prediction for reference people."""
    reference_only: bool
    """Whether every model is that of the reference people alone, and not of everyone shifted."""
    pattern: dict[str, float] = Field(default_factory=dict)
    """For a table, each feature's correlation with the predicted age."""
