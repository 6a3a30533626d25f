"""What protecting the reference costs a norm, against exact release on the same people.

python -m benchmarks.normative.protection
"""

import numpy as np

from benchmarks.normative.held_out import FEWEST, fit, score, split, table
from benchmarks.studies import row

RELEASES: dict[str, dict[str, object]] = {
    "exact": {"release": "exact"},
    "ε = 5": {},
    "ε = 1": {"epsilon": 1},
}


def cost(name: str) -> None:
    """Each site with 50 controls is held out and calibrated on 25. Its other people are scored."""
    frame = table(name)
    found: dict[str, list[list[float]]] = {release: [] for release in RELEASES}
    for seed, (site, own) in enumerate(frame.groupby("site")):
        controls, rest = split(own.query("diagnosis == 'control'"))
        if len(controls) + len(rest) < FEWEST:
            continue
        sources, exact = frame[frame.site != site], None
        for release, settings in RELEASES.items():
            model = fit(sources, reference={"diagnosis": "control"}, seed=seed, **settings)
            z, losses = score(model, controls, rest)
            exact = z if exact is None else exact
            apart = np.sqrt(np.mean((z - exact) ** 2))
            found[release].append([losses.mean(), z.std(), float(np.mean(np.abs(z) > 1.96)), apart])
    for release, lines in found.items():
        row(name, release, len(lines), *np.mean(lines, axis=0))


if __name__ == "__main__":
    row("set", "release", "sites", "log loss", "SD", "beyond 1.96", "RMS change in z")
    for each in ("abide_thickness", "antsxnet_lifespan"):
        cost(each)
