"""The sets of people over whom totals are taken."""

from pydantic import NonNegativeInt

from multibrain_core.values import Value


class Part(Value):
    """A site's contributing people, or those of them in one group if the site had to be split."""

    site: str
    group: int | None
    """None at a target: a site that is adapted to but not learned from."""
    people: int
    scanners: tuple[int, ...] = ()
    """The people on each scanner, if it has several."""


def stands_apart(site: str | None, parts: tuple[Part, ...]) -> bool:
    """Whether no other site is in any of this site's groups."""
    own = {part.group for part in parts if part.site == site} - {None}
    return all(part.site == site for part in parts if part.group in own)


class Roster(Value):
    """Whose results are added up."""

    groups: tuple[int, ...]
    site: str | None = None
    """If given, only this site's people in those groups."""
    scanner: NonNegativeInt | None = None
    """If given, only those on this scanner of that site."""
    target_site: Part | None = None
    """A part outside those groups that is added too, without its labels."""

    def holds(self, part: Part) -> bool:
        return part == self.target_site or (
            part.group in self.groups and self.site in (None, part.site)
        )
