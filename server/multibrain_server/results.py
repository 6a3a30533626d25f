"""What a study found: the content of results.json. Nothing in it is about a single subject."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Generic, Literal, TypeVar

from pydantic import Field

from multibrain_core import __version__
from multibrain_core.methods.model_file import StoredModel
from multibrain_core.privacy.gaussian import DELTA, best_guess
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_core.values import Value

CONFIDENCE = 0.95

Interval = tuple[float, float]
Reduction = Literal["none", "principal components", "sketch"]


class Spread(Value):
    """The mean and standard deviation of a column."""

    mean: float
    sd: float


class People(Value):
    """A site's demographics: each covariate, confound and the target."""

    numbers: dict[str, Spread | None]
    levels: dict[str, dict[str, int] | None]
    """In both, None is what rule 1 withholds."""


Role = Literal["source", "target", "waiting", "coordinator", "too small"]


class SiteResult(Value):
    """The part that one site took in a study."""

    role: Role
    """A labelled site that came after the groups were fixed waits, as a target, for others."""
    people: int | None = None
    groups: tuple[int, ...] = ()
    scanners: int | None = None
    left_out: dict[str, int | None] = Field(default_factory=dict)
    """The flow from the site's files to its contributing people. None stands for a few."""
    processing: dict[str, str] = Field(default_factory=dict)
    demographics: People | None = None


class BrainMap(Value):
    """A map in the output folder, and what it shows."""

    kind: str
    method: str = ""
    level: str = ""
    files: tuple[str, ...]
    picture: str | None = None
    """Paths from the output folder."""
    threshold: float | None = None
    """The size from which its picture colours a value."""
    note: str = ""
    """What could not be drawn, and how to have it."""


class Protection(Value):
    """The guarantee of a protected study, for a change in one person's target."""

    epsilon: float
    delta: float = DELTA
    mu: float
    classes: dict[str, int] = Field(default_factory=dict)
    """The noisy number of people in each class."""
    simulated: bool = False
    """Whether the noise follows from the study's seed, and so protects nobody."""

    @property
    def best_guess(self) -> float:
        return best_guess(self.mu)


class StudyResults(Value):
    """What results.json holds of any study. An analysis adds its findings in a subclass."""

    format: Literal[1] = 1
    version: str = __version__
    study: Study
    policy: Policy
    protection: Protection | None = None
    """None if the release was exact, or the study has no clinical column."""
    rounds: int
    sites: dict[str, SiteResult]
    features: int
    reduction: Reduction
    components: int
    set_aside: dict[str, str]
    voxels_set_aside: int = 0
    """Those that some sites could have used, but that were constant or had outliers at others."""
    maps: tuple[BrainMap, ...] = ()
    released: dict[str, int]
    """How many numbers the coordinator could read, for each statistic."""


AnyResults = TypeVar("AnyResults", bound=StudyResults)


@dataclass(frozen=True)
class Outcome(Generic[AnyResults]):
    """All that the coordinator keeps of a study."""

    results: AnyResults
    models: Mapping[str, StoredModel] = field(default_factory=dict)
    files: TemporaryDirectory[str] | None = None
    """In a study of voxels, the basis and the maps, laid out as in the output."""
