"""`mean`: the sources' mean or class rates, whatever the scan. Every method should beat it."""

import numpy as np

from multibrain_core.federation.sources import Sources
from multibrain_core.models.linear import Linear, rate_variance
from multibrain_core.models.ridge import Ridge
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.method_specs import MethodSpec


async def fit(sources: Sources) -> Linear:
    """The linear model with no weights, and the sources' mean or class rates as its intercept."""
    groups = await sources.by_group(SecondMoments())
    d = sources.dimensions
    if sources.target.classes:
        rates = Moments.pool(groups).mean[d:]
        return Linear(
            weights=np.zeros((d, len(rates))),
            intercept=np.log(rates),
            offset_variance=rate_variance(sources.class_counts),
        )
    ridge = Ridge.tuned([group.select([d]) for group in groups], predictors=0)
    return Linear.from_ridge(ridge, sources.target).replace(weights=np.zeros((d, 1)), penalty=None)


METHOD = MethodSpec(
    description="a baseline that ignores the scans",
    fit=fit,
    models=(Linear,),
    statistics=(SecondMoments,),
    own_features=True,
    protected=True,
)
