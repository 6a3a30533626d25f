"""Gather the linear model's totals for a table of features, and fit it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multibrain_core.errors import InputError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.numerics.linear.least_squares import Clusters, CrossProducts, LinearFit
from multibrain_core.numerics.linear.random_intercepts import fit_linear
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.statistics.linear.counts import MOST_SCANS
from multibrain_core.statistics.linear.products import DesignProducts, TermProducts
from multibrain_core.statistics.linear.sites import ClusterMeans, ScannerMeans
from multibrain_core.values import Array, Indices
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.prepared import Prepared


@dataclass(frozen=True)
class TableTotals:
    """The cross-products of each set of features that the same people have, with their places."""

    parts: list[tuple[CrossProducts, Indices]]
    filled: Array
    """For each feature, how many of the people behind its totals have only a stand-in for it."""

    @classmethod
    async def gather(
        cls, setup: ModelSetup, plan: Plan, means: bool = False, every_scanner: bool = True
    ) -> Self:
        """One round. `means` adds those of the scanners, which random scanners need.

        Unless those of `every_scanner` are needed, any that rule 1 withholds are left out.
        """
        partition = setup.partition
        sites = site_rosters(plan).values() if means or len(partition.strata) > 1 else ()
        if sites and every_scanner and setup.counts and setup.counts.sparse[0, MOST_SCANS]:
            raise InputError(
                "A scanner has only a few people in the 'reference', whose mean may not leave; "
                "use the model 'fixed', or leave that site out."
            )
        design, features, *by_site = await ask(
            [
                Question(DesignProducts(partition=partition), plan.everyone),
                Question(TermProducts(partition=partition), plan.everyone),
                *(Question(ScannerMeans(partition=partition), roster) for roster in sites),
            ]
        )
        parts, strata = [], setup.stratum_scans()
        # With repeated scans, a person's other scans fill most gaps.
        filled = np.zeros(features.squares.shape[1]) + (0 if partition.strata else setup.filled)
        for pattern, (_, own) in enumerate(partition.patterns(len(filled))):
            scans, people, scanners = design.counts[pattern]
            # A value filled with the site's mean adds next to nothing to a total around that mean.
            gain = people / (people - filled[own]).clip(1)
            clusters = _clusters(by_site, pattern, own, len(strata)) if by_site else None
            sizes = np.array([people])
            if clusters and len(strata) > 1:
                sizes = np.bincount(clusters.stratum, clusters.people, len(strata))
            totals = CrossProducts(
                scans=scans,
                people=people,
                scanners=scanners,
                design=design.products[pattern],
                products=gain * features.products[..., own],
                squares=gain * features.squares[:, own],
                strata=strata,
                stratum_people=sizes,
                clusters=clusters,
            )
            parts.append((totals, own))
        return cls(parts, filled)

    @property
    def fullest(self) -> CrossProducts:
        """The totals over the most scans."""
        return max((totals for totals, _ in self.parts), key=lambda totals: totals.scans)

    def fit(self, random_scanners: bool = False) -> LinearFit:
        """The fit to the standardised features, in the layout's order."""
        fits = [
            (_discounted(fit_linear(totals, random_scanners), totals, self.filled[own]), own)
            for totals, own in self.parts
        ]
        return LinearFit.gathered(fits)


def site_rosters(plan: Plan) -> dict[str, Roster]:
    """Each source's people, in whichever groups they are."""
    return {site: Roster(groups=plan.groups, site=site) for site in plan.sites(plan.everyone)}


def estimating_sites(prepared: Prepared, vectors: int) -> dict[str, Roster]:
    """The sites with enough people for rule 2 to allow this many vectors of their own."""
    needed = 0 if prepared.policy.open else 2 * PEOPLE_PER_DIMENSION * vectors
    rosters = site_rosters(prepared.plan)
    return {site: own for site, own in rosters.items() if prepared.plan.people(own) >= needed}


def _discounted(fit: LinearFit, totals: CrossProducts, filled: Array) -> LinearFit:
    """The fit without credit for filled values, and with the error that they bring.

    Each lacks the part that the terms explain, which so acts as further noise.
    """
    if not filled.any():
        return fit
    share = filled / totals.people
    explained = np.nan_to_num(totals.squares[0] / (fit.variance * fit.freedom) - 1).clip(0)
    wider = (1 + share * explained) / (1 - share).clip(1 / totals.people)
    return replace(
        fit,
        unscaled=fit.unscaled * wider[:, None, None],
        freedom=fit.freedom - filled,
        people=fit.people - filled,
    )


def _clusters(
    by_site: list[ClusterMeans], pattern: int, features: Indices, strata: int
) -> Clusters:
    people = np.concatenate([site.people[pattern] for site in by_site])
    design = np.vstack([site.design[pattern] for site in by_site])
    means = np.vstack([site.features[:, features] for site in by_site])
    used = np.flatnonzero(people)
    return Clusters(used // strata, used % strata, people[used], design[used], means[used])
