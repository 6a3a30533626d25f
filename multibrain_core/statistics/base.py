"""What a statistic is, and what it tells the gate about itself."""

from abc import abstractmethod
from enum import IntEnum, auto
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import PositiveFloat, model_validator

from multibrain_core.data.sample import MemberSample, Reads
from multibrain_core.privacy.machine_words import Words
from multibrain_core.statistics.releases import Releases, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Value

Total = TypeVar("Total", bound=tuple[Any, ...])

PREDICTORS = Reads.FEATURES | Reads.COVARIATES
ALL_COLUMNS = PREDICTORS | Reads.TARGET


class Reach(IntEnum):
    """The smallest set of people over which a statistic may be readable."""

    SITE = 0
    GROUP = 1
    SOURCES = 2
    """All sources of a fit: every site group, or all but the one held out."""
    EVERYONE = 3


class Stage(IntEnum):
    """When a statistic may be asked for, which decides the type of sample that it sees."""

    SCREENING = auto()
    """A `RawSample`, to learn from counts which groups and columns pass rule 1."""
    SCALING = auto()
    """A `RawSample` of the columns that passed."""
    STREAMING = auto()
    """An `ImageSample`, for the basis of images."""
    REDUCING = auto()
    """A `MemberSample`, for the basis of a table. It ends the preparation."""
    DESCRIBING = auto()
    """A `MemberSample`, for its unreduced columns. Vectors share the basis's allowance."""
    FITTING = auto()
    """A `MemberSample`, for its predictors."""
    VALIDATING = auto()
    """A `HeldOutSample`."""


class Statistic(Value, Generic[Total]):
    """A pure function of a site's contributing set. Its fields are its parameters.

    The result is a named tuple of numbers and arrays that adds across sites, field by field. The
    gate hides from it all that it does not declare in `reads`, and holds it to its `releases`.
    The first line of a statistic's docstring tells a site's operator what leaves.
    """

    kind: str

    total: ClassVar[type[Any]]
    reach: ClassVar[Reach]
    reads: ClassVar[Reads]
    stage: ClassVar[Stage] = Stage.FITTING
    takes_target_site: ClassVar[bool] = False
    """Whether a site outside the sources may add to the total. It sees no labels there."""
    by_class: ClassVar[bool] = False
    """Whether it splits people by class, so that each class must pass rule 1."""
    noisy: ClassVar[bool] = False
    """Whether it is `Protected`. Under protected release no other statistic sees the target."""
    target_optional: ClassVar[bool] = False
    """Whether it still serves where the target that it reads is concealed."""

    @classmethod
    def name(cls) -> str:
        return cls.model_fields["kind"].default

    @classmethod
    def serves(cls, study: Study) -> bool:
        """Whether the study's preparation, analysis or methods need it. A site refuses others."""
        if study.protected and Reads.TARGET in cls.reads and not (cls.noisy or cls.target_optional):
            return False
        return cls.stage <= Stage.REDUCING or cls.name() in study.statistics

    @abstractmethod
    def releases(self, sizes: Sizes) -> Releases: ...

    @abstractmethod
    def compute(self, sample: Any) -> Total: ...

    def compute_as_target(self, sample: Any, layer: int) -> Total:
        """The share of a target site, which has this place among those of its roster."""
        return self.compute(sample)

    @property
    def layers(self) -> int:
        """How many requests it stands for. Each releases all that `releases` declares."""
        return 1

    def weighting(self, sample: MemberSample) -> Array:
        """(people, any): further weights with which it sums people, or ones for further sets.

        The ledger holds them against those of every study. It knows by itself of the site groups,
        scanners, covariates, target and terms.
        """
        return sample.x[:, :0]

    def effective_size(self, people: int) -> float:
        """A lower bound on (Σw)²/Σw² of its weights over this many people."""
        return people

    def vectors(self, sizes: Sizes) -> float:
        """How many weighted sums of rows it releases."""
        counts = (r.count for r in self.releases(sizes).values() if isinstance(r, Vectors))
        return self.layers * sum(counts)


class Stack(Statistic[Total]):
    """One statistic at several values of its parameters, such as one for each target site.

    The parameters in `stacked` and all fields of the total have a first axis of layers. A source
    adds to every layer, and a target site only to its own.
    """

    stacked: ClassVar[tuple[str, ...]]

    @model_validator(mode="after")
    def _even(self) -> Self:
        lengths = {getattr(self, name).shape[:1] for name in self.stacked}
        if len(lengths) > 1 or lengths & {(), (0,)}:
            raise ValueError("expected the same number of layers in each stacked parameter")
        return self

    @property
    def layers(self) -> int:
        return len(getattr(self, self.stacked[0]))

    def layer(self, index: int) -> Self:
        return self.replace(**{name: getattr(self, name)[[index]] for name in self.stacked})

    def compute_as_target(self, sample: Any, layer: int) -> Total:
        own = self.layer(layer).compute(sample)
        fields = [np.zeros((self.layers, *field.shape[1:])) for field in own]
        for field, values in zip(fields, own, strict=True):
            field[[layer]] = values
        return self.total._make(fields)


class InWords(Statistic[Total]):
    """A statistic whose result is one long array of a known size, and travels as machine words."""

    word: ClassVar[type[np.signedinteger]] = np.int32

    limit: PositiveFloat
    """On the size of any site's numbers. It sets the step between two words."""

    def words(self, sites: int) -> Words:
        """The code in which the sum of this many sites' numbers cannot wrap around."""
        return Words(self.word, self.limit, self.limit * sites)


class Gradient(Statistic[Total]):
    """A sum of rows weighted by a model's errors, which could all fall on one person.

    So its `weights` are totalled a round before, and a site refuses it if they rest on too few.
    """

    reach = Reach.SOURCES
    reads = ALL_COLUMNS

    effective_n: float = 0
    """The effective sample size that the total of `weights` gave."""

    weights_statistic: ClassVar[type[Statistic[Any]]]

    def weights(self) -> Statistic[Any]:
        """The statistic, of the same parameters, whose total has an `effective_size`."""
        shared = self.weights_statistic.model_fields.keys() - {"kind"}
        return self.weights_statistic(**{name: getattr(self, name) for name in shared})

    def effective_size(self, people: int) -> float:
        return min(self.effective_n, super().effective_size(people))
