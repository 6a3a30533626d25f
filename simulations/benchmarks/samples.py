"""Samples made straight from arrays, to call a statistic or a model without a study."""

from typing import Any

import numpy as np

from multibrain_core.data.sample import MemberSample, Target
from multibrain_core.privacy.policy import Policy
from multibrain_core.values import Array


def sample_of(site: str, target: Target, x: Array, y: Array, **fields: Any) -> MemberSample:
    """People on one scanner, whose predictors are their columns. `fields` overrides any of that."""
    same = np.zeros(len(y), dtype=np.intp)
    usual: dict[str, Any] = {
        "columns": x,
        "policy": Policy(),
        "covariates": 0,
        "group": same,
        "scanner": same,
        "observed": np.broadcast_to(True, x.shape),
        "member": np.arange(len(y)),
        "draw": lambda count: np.random.default_rng(0).standard_normal((len(y), count)),
        "harmonise": lambda reference: reference.harmonise_each(x, same),
    }
    return MemberSample(site=site, target=target, x=x, y=y, **usual | fields)
