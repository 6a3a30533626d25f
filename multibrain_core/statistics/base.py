"""What a statistic is, and what it tells the gate about itself."""

from abc import abstractmethod
from enum import Enum, IntEnum, auto
from typing import Any, ClassVar, Generic, TypeVar

from multibrain_core.data.sample import Sample
from multibrain_core.study.schema import Study
from multibrain_core.values import Value

Total = TypeVar("Total", bound=tuple[Any, ...])


class Reach(IntEnum):
    """The smallest set of people over which a statistic may be readable."""

    SITE = 0
    GROUP = 1
    SOURCES = 2
    """All sources of a fit: every group, or all but the one held out."""
    EVERYONE = 3


class Stage(Enum):
    """When in a study a statistic may be asked for, which decides the columns that it sees."""

    SCREENING = auto()
    """Counts only, on columns as read, to learn which groups and columns pass rule 1."""
    SCALING = auto()
    """The columns that passed, as read."""
    REDUCING = auto()
    """The same, standardised. Its vectors count against the allowance for the basis."""
    FITTING = auto()
    """The predictors: standardised, and reduced if rule 2 asks for it."""


class Statistic(Value, Generic[Total]):
    """A pure function of a site's contributing set. Its fields are its parameters.

    The result is a named tuple of numbers and arrays that adds across sites, field by field, and
    whose shapes depend on the parameters alone. The first line of a statistic's docstring tells a
    site's operator what leaves.
    """

    kind: str

    total: ClassVar[type[Any]]
    reach: ClassVar[Reach]
    methods: ClassVar[tuple[str, ...] | None] = None
    """The methods that need it, one of which the study must name. None: every study does."""
    stage: ClassVar[Stage] = Stage.FITTING
    takes_target_site: ClassVar[bool] = False
    """Whether a site outside the sources may add to the total. It sees no labels there."""

    @classmethod
    def name(cls) -> str:
        return cls.model_fields["kind"].default

    @classmethod
    def serves(cls, study: Study) -> bool:
        """Whether this study can need it. A site refuses it otherwise."""
        return cls.methods is None or bool(set(cls.methods) & set(study.all_methods))

    @abstractmethod
    def compute(self, sample: Sample) -> Total: ...

    def vectors(self, dimensions: int) -> float:
        """How many weighted sums of subjects' rows it releases, each of this length (rule 2)."""
        return 0

    def effective_size(self, people: int) -> float:
        """A lower bound, whatever the data, on (Σw)²/Σw² of its weights over this many people."""
        return people

    def classwise(self) -> bool:
        """Whether it splits people by class, so that each class must pass rule 1."""
        return False
