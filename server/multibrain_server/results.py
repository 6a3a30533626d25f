"""What a study found: the content of results.json. Nothing in it is about a single subject."""

from typing import Literal

from pydantic import Field

from multibrain_core import __version__
from multibrain_core.policy import Policy
from multibrain_core.study import Study
from multibrain_core.values import Value
from multibrain_server.reduction import Reduction

Interval = tuple[float, float]


class Scores(Value):
    """A score is absent where it does not apply, is undefined, or would rest on too few people."""

    people: int | None = None
    mae: float | None = None
    r: float | None = None
    """Within sites."""
    coverage: float | None = None
    width: float | None = None
    """Of the 90% intervals, on average."""
    auc: float | None = None
    """Within sites."""
    balanced_accuracy: float | None = None
    brier: float | None = None

    @property
    def loss(self) -> float:
        """What methods are ranked by: the mean absolute error, or the Brier score."""
        loss = self.brier if self.mae is None else self.mae
        assert loss is not None
        return loss


class MethodResult(Scores):
    sites: dict[str, Scores] = Field(default_factory=dict)
    summary: dict[str, float | str] = Field(default_factory=dict)
    """Of the final model."""
    failure: str | None = None


class Difference(Value):
    """How much more loss one method has than another, with 95% intervals."""

    method: str
    against: str
    estimate: float
    over_people: Interval
    """For other people at these sites."""
    over_sites: Interval | None
    """For other sites like these."""
    clear: bool


class Verdict(Value):
    method: str
    beats_mean: bool
    within_noise: tuple[str, ...]
    """The methods that the best is not clearly better than."""
    sentence: str


class SiteResult(Value):
    role: Literal["source", "target", "waiting", "too small"]
    """A labelled site that came after the groups were fixed waits, as a target, for others."""
    people: int | None
    groups: tuple[int, ...]


class Results(Value):
    format: Literal[1] = 1
    version: str = __version__
    study: Study
    policy: Policy
    rounds: int
    validation: Literal["across sites", "within sites"]
    sites: dict[str, SiteResult]
    features: int
    reduction: Reduction
    components: int
    set_aside: dict[str, str]
    methods: dict[str, MethodResult]
    differences: tuple[Difference, ...]
    verdict: Verdict

    @property
    def ranked(self) -> dict[str, MethodResult]:
        """The methods that finished, best first."""
        finished = [item for item in self.methods.items() if item[1].failure is None]
        return dict(sorted(finished, key=lambda item: item[1].loss))
