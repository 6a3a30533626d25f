"""Every message between the coordinator and a site.

A study is a series of rounds. In each the coordinator sends a site one `Round`, holding news of
what has been agreed and requests for statistics, and the site sends one `Reply`.
"""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from multibrain_core.adjustment import Adjustment
from multibrain_core.fitted import Fitted
from multibrain_core.images.blocks import Slab
from multibrain_core.images.geometry import Geometry
from multibrain_core.plan import Peer, Plan
from multibrain_core.policy import Policy
from multibrain_core.rounds import Part, Roster
from multibrain_core.space import Space
from multibrain_core.statistics.catalogue import AnyStatistic
from multibrain_core.study import Study
from multibrain_core.values import Array, Bulk, Value

MESSAGE_TYPE = "query.round"
MOST_REQUESTS = 10_000
MOST_BYTES = 2**30


class Opening(Value):
    """Starts a study, and asks for the site's census."""

    kind: Literal["opening"] = "opening"
    study: Study
    version: str


class Planned(Value):
    kind: Literal["planned"] = "planned"
    plan: Plan


class Scaled(Value):
    kind: Literal["scaled"] = "scaled"
    space: Space


class Streamed(Value):
    """The next block of the images' sketch, or after its last, of their basis."""

    kind: Literal["streamed"] = "streamed"
    slab: Slab


class HeldOut(Value):
    """Models fitted without one group, for its sites to predict their labelled people with."""

    kind: Literal["held-out"] = "held-out"
    group: int
    models: dict[str, Fitted]


class Closing(Value):
    """Models fitted on all sources. The site writes its predictions, and the study is over."""

    kind: Literal["closing"] = "closing"
    models: dict[str, Fitted]
    method: str
    """The one that the verdict is about."""


News = Annotated[
    Opening | Planned | Scaled | Streamed | HeldOut | Closing, Field(discriminator="kind")
]


class Request(Value):
    index: int
    """Its place among all sites' requests of the round, which picks its masks."""
    statistic: AnyStatistic
    roster: Roster
    adjustment: Adjustment | None = None


class Round(Value):
    run: str
    """Names one attempt at a study."""
    number: int = Field(ge=1, lt=2**32)
    news: tuple[News, ...] = ()
    requests: tuple[Request, ...] = Field(default=(), max_length=MOST_REQUESTS)

    @model_validator(mode="after")
    def _no_mask_twice(self) -> Self:
        if len({request.index for request in self.requests}) < len(self.requests):
            raise ValueError("two requests share an index")
        return self


class Contribution(Value):
    """What the planner needs to know of a contributing set."""

    people: int
    labelled: bool
    classes: tuple[int, ...] | None
    """People in each class, unless one class has only a few."""
    features: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    """For each covariate that looks categorical, the levels that pass rule 1."""
    sizes: dict[str, float]
    """For each numeric column, the power of √2 nearest to its typical magnitude."""
    scanners: tuple[int, ...] = ()
    """People on each scanner, if several have enough."""
    left_out: dict[str, int | None] = Field(default_factory=dict)
    """How many each step of the selection left out. None stands for a few."""
    processing: dict[str, str] = Field(default_factory=dict)
    geometry: Geometry | None = None

    @property
    def listed(self) -> int:
        """About how many the site's files hold."""
        return self.people + sum(filter(None, self.left_out.values()))


class Census(Value):
    site: str
    policy: Policy
    peer: Peer
    contribution: Contribution | None
    """None from a site under its minimum."""
    grouping: tuple[Part, ...] = ()
    """The groups of the last study in which the site was a source."""


class Share(Value):
    """A site's part of a total: the fields' shapes, and their numbers end to end."""

    shapes: tuple[tuple[int, ...], ...]
    numbers: Array
    """A vector if plain, and a matrix of fixed-point limbs if masked."""


class Words(Value):
    """A site's part of a total over a block of voxels."""

    words: Bulk


class Refusal(StrEnum):
    """All that the coordinator learns of a failure. The details stay in the site's log."""

    INPUT = "its files cannot be used for this study; the site's log says why"
    CHANGED = "its files changed during the study"
    UNAPPROVED = "its operator has not approved this study"
    LEDGER = "the study differs slightly from an earlier one, and its operator has not accepted it"
    VERSION = "it runs another version of MULTIBRAIN"
    LOST = "it does not know this run, perhaps after a restart"
    MALFORMED = "the request was malformed, too large or of an unknown kind"
    OUTSIDE = "the request is no part of this study"
    COUNT = "the answer would rest on too few people"
    RANK = "the answer would hold too many dimensions or vectors for its people"
    OVERFLOW = "the answer was not finite, or too large to mask"
    STORAGE = "it could not write a file, perhaps for a full disk; the site's log names it"
    FAILED = "it met an unexpected error; the site's log has the details"


Answer = Share | Words | Refusal


class Reply(Value):
    refusal: Refusal | None = None
    """Set if the whole round was refused."""
    census: Census | None = None
    shares: tuple[Answer, ...] = ()
    """One for each request."""
