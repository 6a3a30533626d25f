"""What the coordinator sends a site.

A study is a series of rounds. In each the coordinator sends a site one `Round`, holding updates
on what has been agreed and requests for statistics, and the site sends one `Reply`.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from multibrain_core.analyses.steps import AnyStep
from multibrain_core.data.confounds import Adjustment
from multibrain_core.data.feature_space import Space
from multibrain_core.federation.arrangement import Arrangement
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.images.blocks import BasisBlock, VoxelBlock
from multibrain_core.statistics.catalogue import AnyStatistic
from multibrain_core.study.schema import Study
from multibrain_core.values import Value

MESSAGE_TYPE = "query.round"
MOST_REQUESTS = 10_000
MOST_BYTES = 2**30
SMALL_BYTES = 2**20
"""Up to this size a message is a ConfigRecord, which takes Flower three requests. An ArrayRecord
takes five, but is sent in pieces."""


class Opening(Value):
    """Starts a study, and asks for the site's census."""

    kind: Literal["opening"] = "opening"
    study: Study
    version: str


class Rehearsal(Value):
    """Asks where a site stands, and whether it would refuse a study so arranged. It begins none."""

    kind: Literal["rehearsal"] = "rehearsal"
    study: Study
    version: str
    now: Arrangement | None = None
    earlier: tuple[Arrangement, ...] = ()


class Planned(Value):
    """The study's site groups and columns: a draft to be screened, or the plan itself."""

    kind: Literal["planned"] = "planned"
    plan: Plan


class Scaled(Value):
    """The map from columns to predictors. It comes again if it gains a basis."""

    kind: Literal["scaled"] = "scaled"
    space: Space


class NextBlock(Value):
    """The next block of the images' sketch, or after its last, of their basis."""

    kind: Literal["streamed"] = "streamed"
    basis_block: BasisBlock
    for_combat: VoxelBlock | None = None
    """With the sketch, which may have only a sample of the voxels: all of them, with β and σ."""


class AnalysisStep(Value):
    """Something that the study's analysis has each site do for itself. Nothing leaves by it."""

    kind: Literal["step"] = "step"
    step: AnyStep


class Closing(Value):
    """The study is over."""

    kind: Literal["closing"] = "closing"


Update = Annotated[
    Rehearsal | Opening | Planned | Scaled | NextBlock | AnalysisStep | Closing,
    Field(discriminator="kind"),
]


class Request(Value):
    """One statistic, asked of the people in a roster."""

    index: int
    """Its place among all sites' requests of the round, which picks its masks."""
    statistic: AnyStatistic
    roster: Roster
    adjustment: Adjustment | None = None


class Round(Value):
    """All that the coordinator sends a site at one time."""

    run: str
    """Names one attempt at a study."""
    number: int = Field(ge=1, lt=2**32)
    updates: tuple[Update, ...] = ()
    requests: tuple[Request, ...] = Field(default=(), max_length=MOST_REQUESTS)

    @model_validator(mode="after")
    def _no_mask_twice(self) -> Self:
        if len({request.index for request in self.requests}) < len(self.requests):
            raise ValueError("two requests share an index")
        return self
