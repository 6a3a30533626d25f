"""Who takes part in a study, in which group, and with which columns."""

from functools import cached_property

from multibrain_core.data.feature_space import Layout
from multibrain_core.federation.arrangement import Arrangement, next_serial
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.values import Value


class Peer(Value):
    """What sites need of each other, in hexadecimal."""

    key: str
    """The site's lasting X25519 public key."""
    salt: str
    """Drawn afresh each time that the site opens a study."""
    edition: str = ""
    """Under protected release, a keyed digest of its data. Any new value gets all-new noise."""


class Plan(Value):
    """Who takes part in a study, in which site groups, and with which columns."""

    parts: tuple[Part, ...]
    peers: dict[str, Peer]
    layout: Layout
    counts: tuple[tuple[int, ...], ...] | None = None
    """For each group, every count that rule 1 applies to, classes first. A draft has none."""
    coordinator: str | None = None
    """The site that also coordinates. It shares no group with another."""
    earlier: tuple[Arrangement, ...] = ()
    """The site groups of all earlier studies that any site remembers."""

    @cached_property
    def groups(self) -> tuple[int, ...]:
        return tuple(sorted({part.group for part in self.parts if part.group is not None}))

    @cached_property
    def _members(self) -> dict[tuple[object, ...], list[Part]]:
        return {}

    @property
    def everyone(self) -> Roster:
        return Roster(groups=self.groups)

    @property
    def within_sites(self) -> bool:
        """Whether some site is split over groups, so that validation does not hold it out whole."""
        return len({part.site for part in self.parts}) < len(self.parts)

    def arrangement(self, study: str) -> Arrangement:
        """What is remembered of this plan, under a study's name."""
        parts = tuple(part.replace(scanners=()) for part in self.parts)
        serial = next_serial(self.earlier)
        return Arrangement(study=study, serial=serial, parts=parts, columns=self.layout.width)

    def parts_of(self, site: str) -> list[Part]:
        return [part for part in self.parts if part.site == site]

    def members(self, roster: Roster) -> list[Part]:
        # Plain tuples compare many times faster than a roster of many target sites.
        key = roster.groups, roster.site, *(tuple(vars(p).values()) for p in roster.target_sites)
        if (members := self._members.get(key)) is None:
            members = self._members[key] = list(filter(roster.holds, self.parts))
        return members

    def sites(self, roster: Roster) -> list[str]:
        return sorted({part.site for part in self.members(roster)})

    def people(self, roster: Roster) -> int:
        if roster.scanner is not None:
            return sum(part.scanners[roster.scanner] for part in self.members(roster))
        return sum(part.people for part in self.members(roster))

    def unknown(self, roster: Roster) -> Roster:
        """Who is left in a total once the coordinator has subtracted its own site, if anyone is."""
        if self.coordinator is None or roster.site is not None:
            return roster
        own = self.parts_of(self.coordinator)
        rest = roster.replace(
            groups=tuple(g for g in roster.groups if all(part.group != g for part in own)),
            target_sites=tuple(p for p in roster.target_sites if p.site != self.coordinator),
        )
        return rest if rest.groups else roster

    @cached_property
    def smallest_group(self) -> int:
        """The people by whom rule 2 bounds every matrix.

        Only the coordinator reads that of its own site, if each model also rests on another group.
        """
        others = self.unknown(self.everyone).groups
        return min(map(self.group_people, others if len(others) > 1 else self.groups))

    @cached_property
    def behind_mixtures(self) -> int:
        """The people left in a total over everyone for the largest site, once it subtracts its own.

        Every site receives the mixtures of images. A lone site has only the coordinator to fear.
        """
        sites = self.sites(self.everyone)
        sizes = [self.people(self.everyone.replace(site=site)) for site in sites]
        return sum(sizes) - max(sizes) or sum(sizes)

    def group_people(self, group: int) -> int:
        return self.people(Roster(groups=(group,)))
