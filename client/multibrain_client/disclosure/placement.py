"""Where a plan puts a site's contributing people, and so which of them a roster asks for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.values import Indices, Mask

NO_GROUP = -1


@dataclass(frozen=True)
class Placement:
    """A contributing set under a plan that counts it rightly."""

    members: ContributingSet
    plan: Plan
    groups: tuple[int, ...]
    """The site groups that this site is in."""
    group: Indices
    """Each member's."""

    @classmethod
    def of(cls, members: ContributingSet, plan: Plan) -> Self:
        parts = plan.parts_of(members.records.site)
        dealt = members.deal(max(len(parts), 1))
        sizes = np.bincount(dealt).tolist()
        require([p.people for p in parts] == sizes, Refusal.OUTSIDE, "the plan miscounts the site")
        scanners = [part.scanners for part in parts if part.scanners]
        whole = not scanners or (len(parts), *scanners) == (1, members.scanners)
        require(whole, Refusal.OUTSIDE, "the plan miscounts the scanners")
        groups = tuple(part.group for part in parts if part.group is not None)
        as_source = members.labelled and len(set(groups)) == len(parts)
        as_target = not groups and len(parts) <= 1
        require(as_source or as_target, Refusal.OUTSIDE, "the plan mistakes the site's role")
        return cls(members, plan, groups, np.array(groups or [NO_GROUP])[dealt])

    def asked_for(self, roster: Roster) -> Iterator[tuple[Mask, int | None]]:
        """The members in a roster's groups, then any that are a target site, with their layer."""
        site = self.members.records.site
        groups = [group for group in self.groups if group in roster.groups]
        if groups and roster.site in (None, site):
            rows = np.any([self.group == group for group in groups], axis=0)
            if roster.scanner is not None:
                known = roster.scanner < len(self.plan.parts_of(site)[0].scanners)
                require(known, Refusal.OUTSIDE, "an unknown scanner")
                rows &= self.members.scanner == roster.scanner
            yield rows, None
        for layer, part in enumerate(roster.target_sites):
            if part.site == site and part in self.plan.parts_of(site):
                yield self.group == (NO_GROUP if part.group is None else part.group), layer
