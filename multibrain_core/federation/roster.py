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
    target_sites: tuple[Part, ...] = ()
    """Parts outside those groups that add too, without labels, each to a layer of its own."""

    @property
    def sources(self) -> "Roster":
        """The same without the target sites."""
        return self.replace(target_sites=()) if self.target_sites else self

    def holds(self, part: Part) -> bool:
        if part.group in self.groups and self.site in (None, part.site):
            return True
        return any(each.site == part.site and each == part for each in self.target_sites)
