"""The limits that a site sets on what leaves it."""

from typing import Annotated

from pydantic import Field

from multibrain_core.privacy.gaussian import mu_of
from multibrain_core.values import Value

PEOPLE_PER_DIMENSION = 3
"""Rule 2: n people stand behind a matrix of at most n/3 dimensions (DataSHIELD's ratio)."""

SPARE_MIXTURES = 20
"""Rule 2: how many more secret mixtures than dimensions may stand in for such a matrix."""

PEOPLE_PER_DEGREE_OF_FREEDOM = 10
"""Rule 2: a site's own model has at most n/10 degrees of freedom."""

VECTORS_PER_PERSON = 0.5
"""Rule 2: the gradient vectors of a study, for each person behind them (docs/privacy.md)."""

LASTING_VECTORS = 0.8
"""The same over all studies, until a site's operator renews it.

A default study draws about 0.2. One that runs out goes on without the methods that need more.
"""

VECTORS_PER_TARGET_PERSON = 0.5
"""A study's for a site that a method adapts to, counted against its own people alone."""

EMBEDDING_PER_PERSON = 0.5
"""Rule 2: the length of a study's mean embeddings together, for each person behind them."""

DEMOGRAPHIC = ("age", "sex", "scanner", "field_strength", "etiv", "tiv", "surfaceholes", "*mean_fd")
"""Columns that follow from a scan or its header, so that whoever holds the scan knows them."""

CLINICAL = (
    "diagnos*", "dx", "dx_*", "mmse*", "moca*", "cdr*", "adas*", "ados*", "apoe*", "iq", "?iq",
    "panss*", "updrs*",
)  # fmt: skip
"""Columns that no scan gives, and that a pattern such as "*" could take for features."""

Epsilon = Annotated[float, Field(ge=0.1, le=20)]


class Policy(Value):
    """The limits of one site. A study follows those of the strictest."""

    min_subjects: int = Field(default=10, ge=1)
    """Rule 1: the fewest people behind any released number."""
    open: bool = False
    """Public data in a simulation: rules 1, 2 and 4 are off. No site.toml can ask for it."""
    secure_aggregation: bool = Field(default=True, alias="masks")
    """Rule 3. Only the tests and benchmarks that compare with plain totals switch it off."""
    epsilon: Epsilon = 5
    """The most that one study may spend of a person's privacy."""
    budget: float = Field(default=4, ge=0)
    """How many studies' worth of that a person's account holds."""
    demographic: tuple[str, ...] = DEMOGRAPHIC
    """The columns that a study may use without noise."""
    clinical: tuple[str, ...] = CLINICAL
    """The columns that a protected study may not use as features, which get no noise."""

    @property
    def mu(self) -> float:
        return mu_of(self.epsilon)

    def allows(self, *counts: float) -> bool:
        """Whether each of these classes, levels or bins is empty or large enough."""
        return all(count == 0 or count >= self.min_subjects for count in counts)

    def a_few(self, people: int) -> float:
        """A column in which fewer than this many people differ from the rest is about them."""
        return min(self.min_subjects, people / 2)


OPEN = Policy(min_subjects=1, open=True)
