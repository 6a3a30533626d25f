"""What a site says of itself when a study opens."""

from pydantic import Field

from multibrain_core.federation.plan import Peer
from multibrain_core.federation.roster import Part
from multibrain_core.images.geometry import Geometry
from multibrain_core.privacy.policy import Policy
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
    grouping: tuple[Part, ...] = ()
    """The groups of the last study in which the site was a source."""
