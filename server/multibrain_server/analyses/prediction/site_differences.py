"""Which sites differ: the MMD test (Gretton et al. 2007) of each against the other sources.

Rows cannot be permuted across sites. Under the null the squared MMD is a weighted sum of centred
χ² variables, whose weights are the eigenvalues of the embedding's covariance C. The sites' scores
estimate tr C² and tr C³, and a gamma distribution with that variance and skew gives the p-value.
"""

import numpy as np
from scipy.special import gammaincc

from multibrain_core.data.feature_space import Space, total_variance
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.rounds import Question, ask, together
from multibrain_core.methods.baselines.combat import references
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.numerics.normals import normals
from multibrain_core.privacy.policy import EMBEDDING_PER_PERSON
from multibrain_core.statistics.reporting.embedding import (
    EmbeddingDistance,
    KernelSums,
    MeanEmbedding,
)
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_server.analyses.prediction.results import SiteDifference, SiteDifferences
from multibrain_server.results import CONFIDENCE

MOST_FREQUENCIES = 64


async def embed(study: Study, plan: Plan, space: Space) -> list[EmbeddingDistance]:
    """What to ask each site: about its features as they are, and harmonised if they will be."""
    if study.own_features or len({part.site for part in plan.parts}) < 2:
        return []
    people, unknown = plan.people(plan.everyone), plan.people(plan.unknown(plan.everyone))
    count = min(MOST_FREQUENCIES, max(int(EMBEDDING_PER_PERSON * unknown / 4), 1))
    frequencies = draw_frequencies(space.components, count, total_variance(space.measures))

    async def centred(reference: Reference | None) -> EmbeddingDistance:
        statistic = MeanEmbedding(frequencies=frequencies, reference=reference)
        (total,) = await ask([Question(statistic, plan.everyone)])
        centre = total.sums / total.people
        return EmbeddingDistance(frequencies=frequencies, reference=reference, centre=centre)

    versions: list[Reference | None] = [None]
    if "combat" in study.all_methods:
        versions.append((await references(study, space, plan.everyone, people))[0])
    return await together(map(centred, versions))


def draw_frequencies(dimensions: int, count: int, variance: float) -> Array:
    """Random Fourier frequencies of exp(−‖x − x'‖²/2v), for the features' total variance v.

    They ignore the study's seed, since fresh ones on each rerun would add up to the rows.
    """
    return normals(0, count * dimensions).reshape(count, dimensions).T / np.sqrt(variance)


async def compare(statistics: list[EmbeddingDistance], plan: Plan) -> SiteDifferences | None:
    """Test each site against the other sources, by the statistics that `embed` gave."""
    if not statistics:
        return None
    rosters = {site: Roster(groups=plan.groups, site=site) for site in plan.sites(plan.everyone)}
    sources = len(rosters)
    rosters |= {p.site: Roster(groups=(), target_sites=(p,)) for p in plan.parts if p.group is None}
    people = np.array([plan.people(roster) for roster in rosters.values()], dtype=float)
    # A lone source has no others to differ from.
    shown = list(rosters)[1:] if sources == 1 else list(rosters)

    async def tested(statistic: EmbeddingDistance) -> dict[str, SiteDifference]:
        scores = await ask([Question(statistic, roster) for roster in rosters.values()])
        return dict(zip(shown, judge(scores, people, sources), strict=True))

    before, *after = await together(map(tested, statistics))
    return SiteDifferences(
        features=len(statistics[0].centre), before=before, after=after[0] if after else {}
    )


def judge(scores: list[KernelSums], people: Array, sources: int) -> list[SiteDifference]:
    """Test each site but a lone source against the other sources, which come first."""
    own, pairs, squares, triangles = np.array(scores).T
    second = squares.sum() / np.sum(people * (people - 1))
    third = triangles.sum() / np.sum(people * (people - 1) * (people - 2))
    is_source = np.arange(len(people)) < sources
    others = people[is_source].sum() - is_source * people
    others_own = own[is_source].sum() - is_source * own
    own, pairs, n, m, others_own, is_source = (
        each[others > 0] for each in (own, pairs, people, others, others_own, is_source)
    )
    # The sources' centred embeddings add to zero, so the others' sum is minus a source's own.
    shared = is_source * (own + pairs)
    mmd = pairs / (n * (n - 1)) + (shared - others_own) / (m * (m - 1)) + 2 * shared / (n * m)

    second = max(second, np.finfo(float).eps)
    spread = np.sqrt(2 * second * (1 / (n * (n - 1)) + 1 / (m * (m - 1)) + 2 / (n * m)))
    # The gamma distribution with the null's three moments. Without skew, that is the normal.
    shape = 0.5 / np.clip(third / second**1.5, 1e-6, 1) ** 2
    p = gammaincc(shape, np.maximum(shape + np.sqrt(shape) * mmd / spread, 0))
    return [
        SiteDifference(mmd=one, p=its_p, differs=bool(differs))
        for one, its_p, differs in zip(mmd, p, _holm(p, 1 - CONFIDENCE), strict=True)
    ]


def _holm(p: Array, level: float) -> Array:
    order = np.argsort(p)
    passed = np.logical_and.accumulate(p[order] <= level / np.arange(len(p), 0, -1))
    return passed[np.argsort(order)]
