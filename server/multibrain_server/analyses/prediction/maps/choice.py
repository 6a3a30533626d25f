"""Which models are taken back to the brain. A pattern looks convincing even if it is of noise."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from multibrain_server.analyses.prediction.results import Difference, MethodResult, Verdict
from multibrain_server.analyses.prediction.verdict import BASELINES, REFITTED
from multibrain_server.results import CONFIDENCE

BEYOND_CHANCE = np.sqrt(REFITTED) * ndtri((1 + CONFIDENCE) / 2)


def informative(
    methods: Mapping[str, MethodResult], verdict: Verdict, differences: Sequence[Difference]
) -> list[str]:
    """The methods that beat chance on held-out people by the scans, the verdict's first.

    Covariates can beat chance by themselves. So a method must either be as far beyond them as it
    would have to be beyond chance, or have less loss than they do.
    """
    z = {name: each.discrimination.z for name, each in methods.items() if each.discrimination}
    head_start = max(z.get("covariates", 0), 0)
    adding = {d.against for d in differences if d.method == "covariates" and d.over_people[0] > 0}

    def beats_chance(name: str) -> bool:
        if name == verdict.method and verdict.beats_mean and verdict.scans_add:
            return True
        return z.get(name, 0) - (0 if name in adding else head_start) > BEYOND_CHANCE

    chosen = [name for name in methods if name not in BASELINES and beats_chance(name)]
    return sorted(chosen, key=lambda name: (name != verdict.method, methods[name].loss))
