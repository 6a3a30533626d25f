"""`prediction`: fit each method, validate it at held-out sites, and predict at every site."""

from typing import Literal

from multibrain_core.methods.fitted import Fitted
from multibrain_core.values import Value


class HeldOut(Value):
    """Models fitted without one site group, for its sites to predict their labelled people with."""

    kind: Literal["held-out"] = "held-out"
    group: int
    models: dict[str, Fitted]


class FinalModels(Value):
    """Models fitted on all sources, with which each site writes its own predictions."""

    kind: Literal["final-models"] = "final-models"
    models: dict[str, Fitted]
    method: str
    """The one that the verdict is about."""


STEPS = HeldOut, FinalModels
