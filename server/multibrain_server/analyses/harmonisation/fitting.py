"""ComBat's α, β and σ from the shared linear model, and the scanners' offsets from them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from multibrain_core.analyses.harmonisation import fits_with_noise
from multibrain_core.data.design import Design, Factor
from multibrain_core.numerics.linear.least_squares import CrossProducts, LinearFit
from multibrain_core.values import Array, Indices
from multibrain_server.linear_model.protected import fit_protected, fit_reference
from multibrain_server.linear_model.tables import TableTotals
from multibrain_server.prepared import Prepared

Scanners = list[tuple[str, int | None]]


class StandardFit(NamedTuple):
    """The standard of some features, which are on each array's last axis."""

    centre: Array
    slopes: Array
    spread: Array
    """NaN where the terms and scanners leave nothing."""
    noise: Array
    """The share of the spread's square that lies within people."""
    offsets: Array
    """(scanners, features), in spreads. NaN where a scanner's mean was withheld."""
    scanner_share: Array

    @classmethod
    def of(cls, totals: CrossProducts, fit: LinearFit, shifts: Array) -> Self:
        """As in neuroCombat, α is the people's mean, and σ² a mean square over all of them.

        `shifts`, (scanners, features or 1), are taken off the scanners' means.
        """
        assert totals.clusters is not None
        (scanner, _, sizes, design, features), slopes = totals.clusters, fit.coefficients.T
        spread = fit.spread * (1 if totals.repeated else np.sqrt(fit.freedom / totals.scans))
        weights = (np.arange(len(shifts))[:, None] == scanner) * sizes
        people = weights.sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            means = weights @ (features - design @ slopes) / people - shifts
            centre = np.nansum(people * means, axis=0) / people.sum()
            offsets = (means - centre) / spread
            chance = np.count_nonzero(people) - 1
            between = (np.nansum(people * offsets**2, axis=0) - chance).clip(0) / people.sum()
        noise = np.ones_like(centre) / (1 + fit.person_ratio)
        return cls(centre, slopes, spread, noise, offsets, between / (1 + between))

    @classmethod
    def of_table(cls, totals: TableTotals, fit: LinearFit, shifts: Array) -> Self:
        """The same for features that different people have."""
        fits = [cls.of(own, fit.only(places), shifts[:, places]) for own, places in totals.parts]
        order = np.argsort(np.concatenate([places for _, places in totals.parts]))
        return cls.joined(fits).only(order)

    @classmethod
    def joined(cls, fits: list[Self]) -> Self:
        return cls(*(np.concatenate(each, axis=-1) for each in zip(*fits, strict=True)))

    def only(self, features: Indices) -> Self:
        return type(self)(*(each[..., features] for each in self))

    def widened(self, known: Design, design: Design) -> Self:
        """With a slope of zero for each column that only `design` has."""
        slopes = np.zeros((len(design.names), len(self.centre)), self.slopes.dtype)
        slopes[[design.names.index(name) for name in known.names]] = self.slopes
        return self._replace(slopes=slopes)


async def table_standard(
    prepared: Prepared, known: Design, design: Design, totals: TableTotals
) -> StandardFit:
    """The standard of a table. `design` has any protected term, and `known` does not."""
    study = prepared.study
    if fits_with_noise(study) and study.reference_class is not None:
        fit, shifts, _ = await fit_reference(prepared, totals, prepared.budget)
        return StandardFit.of_table(totals, fit, shifts).widened(known, design)
    fit = totals.fit()
    unmoved = np.zeros((len(scanners_of(prepared)), len(fit.variance)))
    if not fits_with_noise(study):
        return StandardFit.of_table(totals, fit, unmoved).widened(known, design)
    fit, _, counts = await fit_protected(prepared, design, known, totals.fullest, fit)
    others = fit.coefficients[:, [design.names.index(name) for name in known.names]]
    # A number is coded around its mean, and levels count from the first.
    shares = np.array([*counts.values()][1:] or [0]) / max(sum(counts.values()), 1)
    shift = fit.coefficients[:, design.places((Factor(study.target),))] @ shares
    standard = StandardFit.of_table(totals, replace(fit, coefficients=others), unmoved + shift)
    return standard._replace(slopes=fit.coefficients.T)


def scanners_of(prepared: Prepared) -> Scanners:
    """Each scanner's site, and its number where that has several, in the order of the totals."""
    given = {each.site: each.contribution for each in prepared.censuses if each.contribution}
    return [
        (site, number)
        for site in prepared.plan.sites(prepared.plan.everyone)
        for number in range(1, len(given[site].scanners) + 1) or (None,)
    ]
