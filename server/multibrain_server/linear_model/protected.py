"""Add a protected term to the exact fit of the other terms, by Frisch and Waugh.

With Z the other terms and R the features' residuals on them, both within scanners, the term Y has

    b = S⁻¹ Y'R,   S = Y'Y − Y'Z (Z'Z)⁻¹ Z'Y,

and the others' coefficients move by −(Z'Z)⁻¹ Z'Y b. Only Y'R, Y'Z and Y'Y need noise. It has a
known size, and so joins the sampling error in each coefficient's covariance.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from multibrain_core.data.design import Design, Factor
from multibrain_core.data.sample import Target
from multibrain_core.errors import InputError
from multibrain_core.federation.protected.budget import Budget, Noisy, ask_noisy
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.numerics.design import contrasts
from multibrain_core.numerics.linear.least_squares import CrossProducts, LinearFit
from multibrain_core.numerics.normals import normals
from multibrain_core.statistics.protected.terms import (
    FURTHEST,
    ResidualGain,
    ResidualProducts,
    Residuals,
    ScannerTotals,
)
from multibrain_core.study.consistency import EXACT
from multibrain_core.values import Array
from multibrain_server.linear_model.tables import TableTotals, site_rosters
from multibrain_server.prepared import Prepared

TOTALS_SHARE = 0.12
"""Of μ², for the scanners' totals. The products have the rest."""

TRENDS_SHARE, STEEPEST = 0.12, 2.0
"""For any slopes on each scanner: their share, and the standard deviations at which one is cut."""

MARGIN = 1.0
"""Rows are clipped this far beyond their root mean square length, so that few are."""

DRAWS = 400
"""Of the noise on Y'Y and Y'Z, which enters the estimates other than linearly."""

CLEAR = 3
"""S must be this many times its noise, or nothing can be said of the term."""


class ProtectedFit(NamedTuple):
    """A fit with a protected term among its columns."""

    noisy: LinearFit
    sampling: LinearFit
    """The same estimates with their sampling error alone, which is the scale of effect sizes."""
    counts: dict[str, int]
    """About how many people have each level."""


class ReferenceFit(NamedTuple):
    """The fit for the reference people, of whom a protected study knows only noisy totals."""

    fit: LinearFit
    shifts: Array
    """(scanners, features): how far each scanner's mean lies above that of its reference people."""
    share: float = 1
    """About what share of the people behind the totals are reference people."""


@dataclass(frozen=True)
class _TermTotals:
    """Noisy totals of the term's code. Draws of them have a further first axis."""

    target: Target
    people: Array
    by_scanner: Noisy
    with_terms: Noisy
    """(codes, directions), with directions that are orthonormal within scanners."""
    square: Noisy
    trends: Noisy | None = None
    """Like `by_scanner`, with people weighted by a column that has a slope on each scanner."""

    def drawn(self) -> "_TermTotals":
        """These totals with as much noise again, and each variance doubled."""

        def again(seed: int, total: Noisy) -> Noisy:
            deviates = normals(seed, DRAWS * np.size(total.sums))
            noise = total.variance**0.5 * deviates.reshape(DRAWS, *np.shape(total.sums))
            return Noisy(total.sums + noise, 2 * total.variance)

        noisy = map(again, range(3), (self.by_scanner, self.with_terms, self.square))
        drawn = _TermTotals(self.target, self.people, *noisy)
        return replace(drawn, trends=self.trends and again(3, self.trends))

    @property
    def is_clear(self) -> bool:
        """Whether the term's variation within scanners shows through the noise."""
        spread = np.linalg.eigvalsh(self.drawn().scatter)[:, 0].std()
        return bool(np.linalg.eigvalsh(self.scatter)[0] >= CLEAR * spread)

    @property
    def counts(self) -> Array:
        classes = self.target.width
        return self.by_scanner.sums.sum(axis=-2) @ contrasts(classes) + self.people.sum() / classes

    @property
    def scatter(self) -> Array:
        """S, without the bias that noise gives a square."""
        products, noise = self.with_terms
        if self.target.classes:
            codes = contrasts(self.target.width)
            whole = np.einsum("ik,...k,jk->...ij", codes, self.counts, codes)
        else:
            whole = (self.square.sums + self.people.sum() * FURTHEST**2 / 2)[..., None, None]
        left, bias = whole - products @ products.mT, noise * products.shape[-1]
        for sums, noise in filter(None, (self.by_scanner, self.trends)):
            left = left - np.einsum("...si,s,...sj->...ij", sums, 1 / self.people, sums)
            bias += noise * np.sum(1 / self.people)
        return left + bias * np.eye(products.shape[-2])


async def fit_protected(
    prepared: Prepared, design: Design, known: Design, totals: CrossProducts, fit: LinearFit
) -> ProtectedFit:
    """One round of noisy totals. `design` has the protected term, and the rest are without it."""
    target, directions = prepared.space.target, totals.directions()
    products, term = await _gather(prepared, directions, fit, prepared.budget)
    if not term.is_clear:
        more = (
            "check its [levels], add sites where each is common" if target.classes else "add people"
        )
        raise InputError(
            f"Column {design.target!r} varies too little within scanners to show through the "
            f"noise of protection; {more}, or {EXACT}."
        )
    columns = np.eye(len(design.names))
    others = columns[:, [design.names.index(name) for name in known.names]]
    own = columns[:, design.places((Factor(design.target),))]
    if target.classes:
        codes = contrasts(target.width)
        own = own @ (codes[:, 1:] - codes[:, :1]).T

    def effects(each: _TermTotals) -> Array:
        """From Y'R to the change in all coefficients."""
        return (own - others @ directions @ each.with_terms.sums.mT) @ np.linalg.inv(each.scatter)

    share = (fit.people / totals.people)[:, None]
    values, noise = products.sums / share, products.variance / share[:, 0] ** 2
    effect, precision = effects(term), np.linalg.inv(term.scatter)
    explained = np.sum(values @ precision * values, axis=1) - noise * np.trace(precision)
    left = 1 - (share[:, 0] * explained / fit.freedom).clip(0, 0.95)
    freedom = fit.freedom - len(precision)
    variance = fit.variance * left * fit.freedom / freedom
    sampling = replace(
        fit,
        coefficients=fit.coefficients @ others.T + fit.spread[:, None] * values @ effect.T,
        unscaled=others @ fit.unscaled @ others.T
        + effect @ term.scatter @ effect.T / share[..., None],
        variance=variance,
        freedom=freedom,
        span=others @ fit.span @ others.T + np.diag(own.any(axis=1)),
    )
    errors = effects(term.drawn()) - effect
    moments = np.einsum("dpi,dqj->pqij", errors, errors) / DRAWS
    added = np.einsum("pqij,fi,fj->fpq", moments, values, values)
    added += noise[:, None, None] * (effect @ effect.T)
    unscaled = sampling.unscaled + added * (fit.variance / variance)[:, None, None]
    counts = zip(target.classes, term.counts.clip(0), strict=True) if target.classes else ()
    rounded = {level: round(count) for level, count in counts}
    return ProtectedFit(replace(sampling, unscaled=unscaled), sampling, rounded)


async def fit_reference(prepared: Prepared, totals: TableTotals, budget: Budget) -> ReferenceFit:
    """The fit at the study's `reference` level. If that is protected, it takes one noisy round.

    The exact totals are then everyone's, and each other level is taken to shift each feature by a
    constant. Others who are too few to show through the noise are too few to bend the fit.
    """
    fit, whole, level = totals.fit(), totals.fullest, prepared.study.reference_class
    unmoved = np.zeros((round(whole.scanners), len(fit.variance)))
    if level is None or not prepared.study.protected:
        return ReferenceFit(fit, unmoved)
    # With repeated scans the term varies between people only, as do the layers after the first.
    directions = whole._replace(design=whole.design[int(whole.repeated) :]).directions()
    products, term = await _gather(prepared, directions, fit, budget)
    share = float(np.clip(term.counts[level] / term.people.sum(), 0, 1))
    if not term.is_clear:
        _check_some(prepared, term, level)
        return ReferenceFit(fit, unmoved, share)
    present, precision = fit.people / whole.people, np.linalg.inv(term.scatter)
    effects = products.sums @ precision / present[:, None]
    noise = products.variance * precision @ precision
    explained = np.sum(effects @ term.scatter * effects, axis=1) - np.vdot(noise, term.scatter)
    left = 1 - (explained / whole.people).clip(0, 0.95)
    effects *= np.nan_to_num(fit.spread)[:, None]
    follows = directions @ term.with_terms.sums.T
    ratio = (left * (1 + fit.person_ratio) - 1).clip(0) if whole.repeated else fit.person_ratio
    fit = replace(
        fit,
        coefficients=fit.coefficients - effects @ follows.T,
        unscaled=fit.unscaled + follows @ (precision + noise) @ follows.T,
        variance=left * fit.spread**2 / (1 + ratio),
        person_ratio=ratio,
    )
    codes = term.by_scanner.sums / term.people[:, None] - contrasts(term.target.width)[:, level]
    return ReferenceFit(fit, codes @ effects.T, share)


def _check_some(prepared: Prepared, term: _TermTotals, level: int) -> None:
    """Everyone's fit can stand in for the reference people's only if there are some."""
    if term.counts[level] < CLEAR * term.drawn().counts[:, level].std():
        name = prepared.study.target
        raise InputError(
            f"Too few people have {name} {term.target.classes[level]!r} to show through the noise "
            "of protection; check the spelling of 'reference' in the study, and map each site's "
            f"codes under [values.{name}] in its site.toml."
        )


async def _gather(
    prepared: Prepared, directions: Array, fit: LinearFit, budget: Budget
) -> tuple[Noisy, _TermTotals]:
    """Y'R as (features, codes), with R in its own standard deviations, and the term's totals."""
    plan, target = prepared.plan, prepared.space.target
    people, features = plan.people(plan.everyone), len(fit.variance)
    sloped = prepared.sloped
    residuals = Residuals(
        slopes=fit.coefficients.T,
        gains=np.nan_to_num(1 / fit.spread),
        directions=directions * np.sqrt(people),
        radius=np.sqrt(features + directions.shape[1]) + MARGIN,
    )
    longest, square = (
        (FURTHEST, FURTHEST**2 / 2) if target.numeric else ((1 - 1 / target.width) ** 0.5, 0)
    )
    products = ResidualProducts(
        mu=budget.share(1 - TOTALS_SHARE - (TRENDS_SHARE if sloped else 0)).mu,
        bound=np.hypot(residuals.radius * longest, square),
        residuals=residuals,
    )
    rosters = site_rosters(plan)
    steps: list[Any] = [
        ask_noisy(products, [plan.everyone], plan),
        ask([Question(ResidualGain(residuals=residuals), plan.everyone)]),
        ask_noisy(
            ScannerTotals(mu=budget.share(TOTALS_SHARE).mu, bound=longest),
            [*rosters.values()],
            plan,
        ),
    ]
    if sloped:
        along = prepared.space.layout.columns.index(sloped) - features
        slopes = ScannerTotals(
            mu=budget.share(TRENDS_SHARE).mu, bound=STEEPEST * longest, along=along
        )
        steps.append(ask_noisy(slopes, [*rosters.values()], plan))
    ((sums, noise),), ((kept,),), *by_site = await together(steps)
    totals = [Noisy(np.vstack([site.sums for site in each]), each[0].variance) for each in by_site]
    rows = sums[:-1].reshape(-1, features + directions.shape[1]) * people / kept
    variance = noise * (people / kept) ** 2
    given = {
        census.site: census.contribution for census in prepared.censuses if census.contribution
    }
    sizes = [n for site in rosters for n in given[site].scanners or (given[site].people,)]
    return Noisy(rows[:, :features].T, variance), _TermTotals(
        target,
        np.array(sizes, dtype=float),
        totals[0],
        Noisy(rows[:, features:] / np.sqrt(people), variance / people),
        Noisy(sums[-1], noise),
        *totals[1:],
    )
