"""`hierarchical`: a new site's scanner and its population, inferred together.

A subject's scan is reduced to a score, and at site s

    score = link(target) + offset_s + scale_s · noise,    target ~ population_s.

The sources give the score (`scores`), the `link`, and priors for a site's offset (`offsets`,
`scanner`) and population (`populations`, `rates`). A new site then integrates over its own offset,
scale and population, given all its scores and any labels (`regression`, `classification`).

The fit takes one round: each site group's matrix, and each site's means and spread of the target.

Tuned on public data: the model's structure, and the constants in this folder, were chosen with the
held-out errors on ABIDE and FCON1000 in view.
"""

from multibrain_core.federation.sources import Sources
from multibrain_core.methods.hierarchical.classification import HierarchicalClasses
from multibrain_core.methods.hierarchical.regression import HierarchicalRegression
from multibrain_core.methods.hierarchical.sites import SiteMoments
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.spread import TargetSpread
from multibrain_core.study.method_specs import MethodSpec

__all__ = ["METHOD", "HierarchicalClasses", "HierarchicalRegression", "fit"]


async def fit(sources: Sources) -> HierarchicalRegression | HierarchicalClasses:
    """Gather each scanner's moments, and fit the model for the study's kind of target."""
    sites = await SiteMoments.gather(sources.per_scanner())
    if sources.target.classes:
        return HierarchicalClasses.of(sites)
    return HierarchicalRegression.of(sites, sources.target)


METHOD = MethodSpec(
    description="a hierarchical Bayesian model of scanners and populations",
    fit=fit,
    models=(HierarchicalRegression, HierarchicalClasses),
    statistics=(SecondMoments, SiteSums, TargetSpread),
    protected=True,
)
