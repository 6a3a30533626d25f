"""Rule 2: reduce features that outnumber what the smallest group can stand behind.

The basis comes from totals over everyone, and no label enters it. If a third of the people are as
many as the features, it is the exact principal components. Otherwise half of the allowed vectors
sketch the features' range, the other half apply the covariance to that sketch, and the basis is
the leading eigenvectors of the Nyström approximation that the two give.
"""

import numpy as np

from multibrain_core.plan import Plan
from multibrain_core.policy import PEOPLE_PER_DIMENSION, Policy
from multibrain_core.protocol import Scaled
from multibrain_core.rounds import Question, ask
from multibrain_core.space import Space
from multibrain_core.statistics.basis import FeatureProducts, ProductsAlong, Sketch
from multibrain_core.values import Array
from multibrain_server.conductor import Conductor
from multibrain_server.results import Reduction
from multibrain_server.tables import effect_terms

MOST_DIMENSIONS = 1000
"""Whatever the policy, to bound the size of a matrix."""

RANK_TOLERANCE = 1e-10


async def reduce(
    space: Space, plan: Plan, policy: Policy, conductor: Conductor
) -> tuple[Space, Reduction]:
    """Tell the sites the space, reduced if it must be."""
    people, features = plan.people(plan.everyone), len(space.layout.features)
    room, vectors = MOST_DIMENSIONS, 4 * MOST_DIMENSIONS
    if not policy.open:
        room = min(room, min(map(plan.group_people, plan.groups)) // PEOPLE_PER_DIMENSION)
        vectors = min(vectors, people // PEOPLE_PER_DIMENSION - effect_terms(space))
    room -= space.layout.covariate_width
    if room <= space.target.width:
        space = space.replace(target=space.target.replace(positive=False))
    components = room - space.target.width
    conductor.tell(Scaled(space=space))
    if features <= components:
        return space, "none"

    async def total(statistic: FeatureProducts | Sketch | ProductsAlong) -> Array:
        (answer,) = await ask([Question(statistic, plan.everyone)])
        return answer.columns

    reduction: Reduction = "principal components" if features <= vectors else "sketch"
    if reduction == "sketch":
        sketch = await total(Sketch(features=features, size=min(vectors // 2, people)))
        directions = _leading(sketch, vectors)
        products = await total(ProductsAlong(features=features, directions=directions))
        values, rotation = np.linalg.eigh(directions.T @ products)
        root = products @ rotation / np.sqrt(values)
    else:
        root = await total(FeatureProducts(features=features))
    space = space.replace(basis=_leading(root, components))
    conductor.tell(Scaled(space=space))
    return space, reduction


def _leading(matrix: Array, count: int) -> Array:
    """At most `count` left singular vectors, each with its largest entry positive."""
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    vectors = vectors[:, : min(count, np.sum(values > RANK_TOLERANCE * values[0]))]
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])])
