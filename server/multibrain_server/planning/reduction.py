"""Rule 2: reduce features that outnumber what the smallest group can stand behind.

The basis comes from totals over everyone, and no label enters it. If a third of the people are as
many as the features, it is the principal components. Otherwise half of the allowed vectors
sketch the features' range, the other half apply the covariance to that sketch, and the basis is
the leading eigenvectors of the Nyström approximation that the two give. Unless a site is large
enough to have found every relation among the features, these totals are of rounded ones.
"""

from typing import Any, NamedTuple

import numpy as np

from multibrain_core.data.feature_space import Space, least_penalty, total_variance
from multibrain_core.data.kernels import signed
from multibrain_core.errors import InputError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION, VECTORS_PER_PERSON, Policy
from multibrain_core.privacy.relations import rounding_step
from multibrain_core.protocol.messages import Scaled
from multibrain_core.statistics.preparation.basis import (
    FeatureProducts,
    OverFeatures,
    ProductsAlong,
    Sketch,
)
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_server.exchange.aggregator import Aggregator
from multibrain_server.results import Reduction

MOST_DIMENSIONS = 1000
"""Whatever the policy, to bound the size of a matrix."""

LARGE = 100_000
"""Images of more voxels, wider than any table, get a leaner sketch and a basis in 16 bits."""

OVERSAMPLING = 1.5
"""Vectors of the sketch for each component, where each vector is costly."""

RANK_TOLERANCE = 1e-10

SENT_ALONE = 100_000
"""A basis of more numbers gets a round of its own, so that all sites can share one message."""


class DimensionBudget(NamedTuple):
    """How large a basis rule 2 allows."""

    components: int
    """The most that the features may be reduced to."""
    vectors: int
    """The most that a basis may be made from."""
    sketch: int
    step: float
    """To which the features of a table are rounded for it."""


def make_room(space: Space, plan: Plan, policy: Policy) -> Space:
    """The space without the target's logarithm, if that would leave no room for a feature."""
    if _spare_dimensions(space, plan, policy) > 0:
        return space
    return space.replace(target=space.target.replace(positive=False))


def _spare_dimensions(space: Space, plan: Plan, policy: Policy) -> int:
    """What the covariates and the target leave of a site group's matrix."""
    most = MOST_DIMENSIONS
    if not policy.open:
        most = min(most, plan.smallest_group // PEOPLE_PER_DIMENSION)
    return most - space.layout.covariate_width - space.target.width


def budget_dimensions(
    study: Study, space: Space, plan: Plan, policy: Policy, reserved_vectors: int
) -> DimensionBudget:
    """What rule 2 leaves for a basis, beside the vectors that the analysis will ask for."""
    people, vectors, step = plan.people(plan.everyone), 4 * MOST_DIMENSIONS, 0.0
    if not policy.open:
        unknown = [part.people for part in plan.members(plan.unknown(plan.everyone))]
        step = rounding_step(unknown, len(space.layout.features))
        vectors = min(vectors, sum(unknown) // PEOPLE_PER_DIMENSION - reserved_vectors)
        if study.voxelwise:
            vectors = min(vectors, int(plan.behind_mixtures * VECTORS_PER_PERSON))
    components, sketch = _spare_dimensions(space, plan, policy), min(vectors // 2, people)
    components = min(components, study.components or components)
    if study.components or space.layout.width > LARGE:
        sketch = min(sketch, max(int(OVERSAMPLING * components), components + 5))
    if sketch < 1 and (study.voxelwise or len(space.layout.features) > components):
        fewer = "an 'atlas' of" if study.voxelwise else "'features' that are"
        raise InputError(
            f"{people} people are too few to reduce the features beside this study's other "
            f"totals; add sites, or choose {fewer} at most {components} regions."
        )
    return DimensionBudget(components, vectors, sketch, step)


async def reduce(
    space: Space, plan: Plan, budget: DimensionBudget, aggregator: Aggregator
) -> tuple[Space, Reduction]:
    """Reduce a table's features if they exceed the budget, and tell the sites the basis."""
    features, (components, vectors, size, step) = len(space.layout.features), budget
    if features <= components:
        return space, "none"

    people = plan.people(plan.everyone)
    # A standardised column is √people long, and a combination of them √features times that at most.
    limit = 4 * people * np.sqrt(features)

    async def total(kind: type[OverFeatures], **parameters: Any) -> Array:
        statistic = kind(features=features, limit=limit, step=step, **parameters)
        (answer,) = await ask([Question(statistic, plan.everyone)])
        return answer.columns

    reduction: Reduction = "principal components" if features <= vectors else "sketch"
    if reduction == "sketch":
        sketch = await total(Sketch, size=size)
        directions = _leading(sketch, vectors)
        products = await total(ProductsAlong, directions=directions)
        values, rotation = np.linalg.eigh(directions.T @ products)
        root = products @ rotation / np.sqrt(values)
        variances = np.linalg.svdvals(root)[:components] ** 2 / people
        space = space.replace(least_penalty=least_penalty(features, people, variances))
    else:
        root = await total(FeatureProducts)
    gain = np.sqrt(total_variance(features) / features)
    space = space.replace(basis=gain * _leading(root, components))
    aggregator.tell(Scaled(space=space))
    if features * components > SENT_ALONE:
        aggregator.send()
    return space, reduction


def _leading(matrix: Array, count: int) -> Array:
    """At most `count` left singular vectors, each with its largest entry positive."""
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return signed(vectors[:, : min(count, np.sum(values > RANK_TOLERANCE * values[0]))])
