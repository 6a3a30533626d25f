"""Under protected release, move a pooled fit toward each target site's weighted one."""

import numpy as np

from multibrain_core.federation.protected.budget import ask_noisy
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.weighting.objective import POWER, Predictor, safe_bound
from multibrain_core.numerics.moments import Moments
from multibrain_core.statistics.protected.methods import ReweightedProducts
from multibrain_core.values import Array


async def noisy_steps(
    sources: Sources, selectors: Array, predictor: Predictor, moments: Moments, share: float
) -> list[tuple[Array, float]]:
    """For each column of `selectors`, the coefficients after one Newton step, and the effective n.

    One noisy total serves all target sites. The step is shrunk by the share of that total's
    variance which is not noise, so where noise is all there is, the fit stays the pooled one.
    """
    noisy, budget, onto, d = sources.noisy, sources.budget, sources.adjusting, sources.dimensions
    assert noisy is not None
    assert budget is not None
    slopes = POWER * np.pad(selectors[:-1], ((0, sources.covariates), (0, 0)))
    within = onto.T @ np.sum([noisy.within[group] for group in sources.groups], axis=0) @ onto
    spreads = np.sum(slopes * (within @ slopes), axis=0) / sources.people
    coefficients, usual = predictor.coefficients, noisy.statistic
    statistic = ReweightedProducts(
        mu=budget.share(share / sources.fits).mu,
        bound=usual.bound * np.sqrt(spreads.sum() + 1e-9),
        transform=usual.transform,
        radius=usual.radius,
        selectors=np.vstack([onto @ slopes, POWER * selectors[-1]]),
        level=safe_bound(sources),
        coefficients=np.vstack([onto @ coefficients[:-1], coefficients[-1]]),
        classes=len(sources.target.classes),
    )
    ((sums, noise),) = await ask_noisy(statistic, [Roster(groups=sources.groups)], noisy.plan)
    # James and Stein's factor, less two standard errors so that noise alone seldom moves a fit.
    kept = max(1 - noise * (1 + np.sqrt(8 / sums.size)) / np.mean(sums**2), 0)
    back = onto.T @ np.linalg.inv(usual.transform).T
    found = []
    for change, spread in zip(np.split(sums, len(spreads)), spreads, strict=True):
        gradient = kept * back @ change / predictor.noise
        step = predictor.prior.inverse_hessian[:, :d] @ gradient
        found.append((coefficients + step, moments.people * np.exp(-spread)))
    return found
