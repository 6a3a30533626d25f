"""`hierarchical`: a new site's scanner and its population, inferred together by several models.

No one model of how sites differ is safe on all data, and models that are wrong in different ways
average well. For a numeric target the members are

- the generative model (`models.generative`) with a curve and log-normal populations, which suits
  children and skewed ages;
- the same with a line and Gaussian populations, which suits adults and reaches further;
- pooled `ridge` regression, which does not adapt, and so cannot be misled.

For classes they are the generative model with scanners as different as the sources', and with
scanners so different that a site's mean says little of its rates.

The fit takes one round: each site group's matrix, and each site's means and spread of the target.

Tuned on public data: the members were chosen with the held-out errors on the five sets of
docs/benchmarks.md in view.
"""

import numpy as np

from multibrain_core.federation.sources import Sources
from multibrain_core.methods.hierarchical.averages import ClassesAverage, NumbersAverage
from multibrain_core.methods.hierarchical.ridge import ScaledRidge
from multibrain_core.methods.hierarchical.stored.classification import HierarchicalClasses
from multibrain_core.methods.hierarchical.stored.regression import HierarchicalRegression
from multibrain_core.models.generative.classes import WIDTH, GenerativeClasses
from multibrain_core.models.generative.numbers import GenerativeNumbers
from multibrain_core.models.generative.patterns import Noise
from multibrain_core.models.generative.sites import SiteMoments
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.statistics.sums.spread import TargetSpread
from multibrain_core.study.method_specs import MethodSpec

WIDE = 20.0
"""The variance of the second member's offsets for classes, relative to the sources'."""


async def fit(sources: Sources) -> NumbersAverage | ClassesAverage:
    """Gather each scanner's moments, and fit the members for the study's kind of target."""
    noise, target = Noise.of(await SiteMoments.gather(sources.per_scanner())), sources.target
    if target.classes:
        members = tuple(GenerativeClasses.of(noise, width) for width in (WIDTH, WIDE))
        return ClassesAverage(generative=members)
    groups = await sources.by_group(SecondMoments())
    curves = (True, False) if target.positive else (False,)
    return NumbersAverage(
        generative=tuple(GenerativeNumbers.of(noise, target, curved) for curved in curves),
        ridge=ScaledRidge.of(groups, target, sources.least_penalty),
        weights=np.full(len(curves) + 1, 1 / (len(curves) + 1)),
    )


METHOD = MethodSpec(
    description="a hierarchical Bayesian model of scanners and populations",
    fit=fit,
    models=(NumbersAverage, ClassesAverage),
    stored=(HierarchicalRegression, HierarchicalClasses),
    statistics=(SecondMoments, SiteSums, TargetSpread),
    protected=True,
)
