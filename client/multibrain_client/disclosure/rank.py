"""Rule 2: how much of each kind of release a study may have, and whether a result is no more."""

from typing import Any, assert_never

import numpy as np
from pydantic import Field

from multibrain_core.data.sample import Reads
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy.policy import (
    EMBEDDING_PER_PERSON,
    PEOPLE_PER_DIMENSION,
    VECTORS_PER_PERSON,
    VECTORS_PER_TARGET_PERSON,
)
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.privacy.relations import mixture_count
from multibrain_core.statistics.base import Gradient, Reach, Stage, Statistic
from multibrain_core.statistics.gradients.density_ratio import RatioGradient
from multibrain_core.statistics.gradients.selector import SelectorGradient
from multibrain_core.statistics.preparation.leverage import FeatureMixtures
from multibrain_core.statistics.releases import (
    CellMeans,
    Counts,
    Draws,
    Embedding,
    Flags,
    Matrix,
    PerCell,
    PerColumn,
    Release,
    Scalars,
    Sizes,
    Vectors,
    is_whole,
)
from multibrain_core.values import Value

ROUNDING = 1e-9

GRADIENTS = Gradient, SelectorGradient, RatioGradient
"""The exact sums whose weights are new in each study, and which the lasting allowance counts."""

FEW_SCALARS = 40
"""A field may hold this many scalars of the features, or one for each column if that is more."""


class Spending(Value):
    """What a study has drawn from a site's allowances."""

    accounts: dict[str, float] = Field(default_factory=dict)
    """Vectors and embeddings so far, for each person behind them."""
    matrix: str | None = None
    """The kind of the one matrix of the predictors."""
    fitting: bool = False
    """Whether anything has left in the predictors' space, which is fixed from then on."""

    def gradient_vectors(self, site: str, plan: Plan) -> float:
        """For each of a site's people, as a source and as a target site."""
        spent = self.accounts.items()
        share = sum(part.people for part in plan.parts_of(site)) / plan.people(plan.everyone)
        source = max((n for name, n in spent if name.startswith("gradient")), default=0)
        return source + share * max((n for name, n in spent if "target" in name), default=0)

    def plus(self, account: str, amount: float, cap: float) -> "Spending":
        spent = self.accounts.get(account, 0) + amount
        require(spent <= cap + ROUNDING, Refusal.RANK, f"the cap on {account} is spent")
        return self.replace(accounts=self.accounts | {account: spent})


def charge(
    spent: Spending, site: str, statistic: Statistic[Any], roster: Roster, plan: Plan, sizes: Sizes
) -> Spending:
    """The spending after all that a statistic declares. Raises RefusedError if it is too much."""
    # A target site is in one layer only, so it is not counted among those behind the sources' sums.
    people = plan.people(plan.unknown(roster.sources if roster.groups else roster))
    layers = statistic.layers
    for release in statistic.releases(sizes).values():
        match release:
            case Scalars(numbers) if Reads.FEATURES in statistic.reads:
                few = numbers <= max(FEW_SCALARS, sizes.columns)
                require(few, Refusal.RANK, "too many sums of the features to count as scalars")
            case PerColumn(count):
                few = count <= sizes.covariates + sizes.outcomes + 1
                require(few, Refusal.RANK, "more sums for each column than the study has terms")
            case Embedding(numbers):
                spent = spent.plus("embeddings", layers * numbers / people, EMBEDDING_PER_PERSON)
            case Matrix(dimensions):
                room = _behind_matrix(statistic, roster, plan) / PEOPLE_PER_DIMENSION
                detail = f"a matrix of these people may have {room:.0f} dimensions"
                require(dimensions <= room, Refusal.RANK, detail)
                if statistic.stage > Stage.STREAMING:
                    require(spent.matrix in (None, statistic.kind), Refusal.RANK, "a second matrix")
                    spent = spent.replace(matrix=statistic.kind)
            case Draws(dimensions):
                behind = people if roster == plan.everyone else plan.smallest_group
                few = dimensions <= behind / PEOPLE_PER_DIMENSION
                if isinstance(statistic, FeatureMixtures) and roster == plan.everyone:
                    few |= mixture_count(dimensions) <= people * (1 - statistic.spared) + ROUNDING
                require(few, Refusal.RANK, "more mixtures than people")
            case Vectors(count, voxels):
                if voxels and plan.layout.geometry:
                    few = count <= people / PEOPLE_PER_DIMENSION / 2
                    require(few, Refusal.RANK, "too many mixtures of one block of voxels")
                    count *= voxels / plan.layout.geometry.size
                    if statistic.reads is Reads.FEATURES:  # Those of the basis go to every site.
                        share = count / plan.behind_mixtures
                        spent = spent.plus("mixtures sent to sites", share, VECTORS_PER_PERSON)
                if statistic.stage < Stage.FITTING:
                    spent = spent.plus("basis vectors", count / people, 1 / PEOPLE_PER_DIMENSION)
                    continue
                for part in filter(roster.holds, plan.parts_of(site)):
                    if part.group not in roster.groups:
                        account = f"vectors of group {part.group} as a target site"
                        spent = spent.plus(account, count / part.people, VECTORS_PER_TARGET_PERSON)
                    else:
                        account = f"gradient vectors of group {part.group}"
                        spent = spent.plus(account, layers * count / people, VECTORS_PER_PERSON)
    return spent


def _behind_matrix(statistic: Statistic[Any], roster: Roster, plan: Plan) -> int:
    if statistic.reach is Reach.GROUP:
        return max(min(map(plan.group_people, roster.groups)), plan.smallest_group)
    return plan.people(plan.unknown(roster))


def check_result(statistic: Statistic[Any], result: Any, sizes: Sizes) -> None:
    """Refuse a result with a field that was not declared, or is more than was."""
    declared = statistic.releases(sizes)
    as_declared = isinstance(result, statistic.total) and set(result._fields) == set(declared)
    require(as_declared, Refusal.UNDECLARED, f"{statistic.kind} has other fields than it declares")
    for name, value in zip(result._fields, result, strict=True):
        release = declared[name]
        room = statistic.layers * _most_numbers(release, statistic.stage, sizes)
        fits = np.size(value) <= room + ROUNDING
        if fits and is_whole(release):
            most = 1 if isinstance(release, Flags) else np.inf
            fits = np.array_equal(value, np.rint(np.clip(value, 0, most)))
        if not fits:
            detail = f"{statistic.kind}'s {name} is not within {release}"
            raise RefusedError(Refusal.UNDECLARED, detail)


def _most_numbers(release: Release, stage: Stage, sizes: Sizes) -> float:
    row = (sizes.columns if stage < Stage.FITTING else sizes.predictors) + 1
    match release:
        case Counts(numbers) | Flags(numbers) | Scalars(numbers) | Embedding(numbers):
            return numbers
        case PerColumn(count, voxels):
            return count * (voxels or row + sizes.outcomes)
        case Vectors(count, voxels):
            return count * (voxels or row)
        case Matrix(dimensions):
            return dimensions**2
        case Draws(dimensions):
            return (dimensions + 1) * mixture_count(dimensions)
        case PerCell(numbers):
            return numbers * sizes.cells
        case CellMeans():
            return sizes.predictors * sizes.cells
    assert_never(release)
