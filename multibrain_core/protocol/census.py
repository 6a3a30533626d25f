"""What a site says of itself when a study opens."""

from pydantic import Field

from multibrain_core.federation.arrangement import Arrangement
from multibrain_core.federation.plan import Peer
from multibrain_core.images.geometry import Geometry
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Concern
from multibrain_core.values import Value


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
    parcellation: str = ""
    geometry: Geometry | None = None

    @property
    def listed(self) -> int:
        """About how many the site's files hold."""
        return self.people + sum(filter(None, self.left_out.values()))


class Census(Value):
    """A site's first reply in a study."""

    site: str
    policy: Policy
    peer: Peer
    contribution: Contribution | None
    """None from a site under its minimum."""
    earlier: tuple[Arrangement, ...] = ()
    """The site groups of the studies that it took part in."""
    admitted: bool = False
    """Whether its operator has accepted what joining an existing group would expose."""


class Standing(Value):
    """A site's reply in a dry run. It holds no sum and no new count."""

    site: str
    policy: Policy
    people: int
    """Rounded down to a multiple of the minimum, unless an earlier census gave the same."""
    labelled: bool
    columns: int
    earlier: tuple[Arrangement, ...]
    admitted: bool
    objections: tuple[tuple[Concern, str], ...]
    """Why its ledger would refuse, each with the earlier study's name."""
