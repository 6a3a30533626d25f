"""The closed list of steps that an analysis can send to a site."""

from typing import TYPE_CHECKING, Annotated, Union

from pydantic import Field

from multibrain_core.analyses.prediction import STEPS
from multibrain_core.values import Value

if TYPE_CHECKING:
    AnyStep = Value
else:
    AnyStep = Annotated[Union[*STEPS], Field(discriminator="kind")]
