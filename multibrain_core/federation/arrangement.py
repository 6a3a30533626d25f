"""What sites and the coordinator remember of who stood together in a study."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from multibrain_core.federation.roster import Part
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.values import Value


class Arrangement(Value):
    """A study's site groups, and how many columns their totals had."""

    study: str
    """Its name, as operators read it."""
    serial: int
    """Later arrangements have higher numbers."""
    parts: tuple[Part, ...]
    columns: int

    def groups_of(self, site: str) -> list[int]:
        return [part.group for part in self._parts.get(site, ()) if part.group is not None]

    @property
    def site_sizes(self) -> Counter[str]:
        return Counter({site: sum(p.people for p in own) for site, own in self._parts.items()})

    @property
    def group_sizes(self) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for part in self.parts:
            if part.group is not None:
                sizes[part.group] += part.people
        return sizes

    @cached_property
    def _parts(self) -> dict[str, list[Part]]:
        parts: dict[str, list[Part]] = {}
        for part in self.parts:
            parts.setdefault(part.site, []).append(part)
        return parts

    @property
    def behind_matrix(self) -> int:
        """The fewest people whom rule 2 would allow a matrix as large as its groups'."""
        return min([PEOPLE_PER_DIMENSION * self.columns, *self.group_sizes.values()])

    @property
    def behind_basis(self) -> int:
        """The same for its shared basis, or 0 if its features needed none."""
        wanted = PEOPLE_PER_DIMENSION * self.columns
        return min(wanted, self.group_sizes.total()) if wanted > self.behind_matrix else 0


def in_order(arrangements: Iterable[Arrangement]) -> tuple[Arrangement, ...]:
    """Oldest first, with only the last of those that differ in nothing but their study."""
    ordered = sorted(arrangements, key=lambda each: each.serial)
    last = {(each.parts, each.columns): each for each in ordered}
    return tuple(sorted(last.values(), key=lambda each: each.serial))


def next_serial(earlier: Iterable[Arrangement]) -> int:
    """The number of an arrangement that follows these."""
    return 1 + max([0, *(each.serial for each in earlier)])
