"""The closed list of steps that an analysis can send to a site."""

from typing import TYPE_CHECKING, Annotated, Union

from pydantic import Field

from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.values import Value

STEPS = tuple(dict.fromkeys(step for spec in ANALYSES.values() for step in spec.steps))

if TYPE_CHECKING:
    AnyStep = Value
else:
    AnyStep = Annotated[Union[*STEPS], Field(discriminator="kind")]
