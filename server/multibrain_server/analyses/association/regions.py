"""The associations of a table's features, such as regions' thicknesses, under each model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Any

import numpy as np

from multibrain_core.numerics.linear.false_discovery import q_values
from multibrain_core.numerics.linear.least_squares import LinearFit
from multibrain_core.numerics.linear.meta_analysis import Pooled, meta_analyse
from multibrain_core.statistics.linear.sites import Estimates
from multibrain_core.study.schema import ModelName
from multibrain_core.study.terms import spelled
from multibrain_core.values import Array
from multibrain_server.analyses.association.results import Association, SiteEstimate, TermFinding
from multibrain_server.linear_model.hypotheses import Hypothesis
from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE, NORMAL, Inference
from multibrain_server.prepared import Prepared

FORESTS = 200
"""The most features of a finding whose estimates by site are kept."""


@dataclass(frozen=True)
class RegionalTest:
    """One hypothesis at every feature of a table."""

    prepared: Prepared
    hypothesis: Hypothesis
    fits: dict[ModelName, LinearFit]
    within: LinearFit
    """That with fixed scanners and no noise in its errors, which is the scale of effect sizes."""
    by_site: dict[str, Estimates] = field(default_factory=dict)
    """Each field has a number for each feature."""

    def associations(self) -> list[Association]:
        """The rows of each of the study's models that can test it."""
        pooled = None
        if len(self.by_site) > 1:
            estimates, errors, _ = map(np.array, zip(*self.by_site.values(), strict=True))
            pooled = meta_analyse(estimates, errors)
        rows: list[Association] = []
        for model in dict.fromkeys(self.prepared.study.model):
            if model != "meta":
                fit = self.fits[model]
                rows += self._rows(model, Inference.of(fit, self.hypothesis), fit.people, pooled)
            elif pooled:
                people = np.sum([site.people for site in self.by_site.values()], axis=0)
                rows += self._rows(model, pooled_inference(pooled), people, pooled)
        return rows

    def finding(self, rows: list[Association]) -> TermFinding:
        """The summary of the rows of the first model that has any."""
        rows = [row for row in rows if row.model == rows[0].model]
        found = [row.statistic for row in rows if row.q < FALSE_DISCOVERY_RATE]
        return TermFinding(
            term=self.hypothesis.name,
            subject=spelled(self.hypothesis.term),
            measure=self.hypothesis.measure,
            levels=self.hypothesis.levels,
            tested=len(rows),
            higher=sum(statistic > 0 for statistic in found),
            lower=sum(statistic < 0 for statistic in found),
            family_wise=sum(row.p * len(rows) < FALSE_DISCOVERY_RATE for row in rows),
            sites=tuple(self.by_site),
        )

    def site_estimates(self, rows: list[Association]) -> Iterator[SiteEstimate]:
        """Those of the features with the smallest p."""
        names, units = self.prepared.space.layout.features, self._units
        for row in strongest([row for row in rows if row.model == rows[0].model], FORESTS):
            place = names.index(row.feature)
            for site, own in self.by_site.items() if len(self.by_site) > 1 else ():
                if own.errors[place]:
                    yield SiteEstimate(
                        feature=row.feature,
                        term=row.term,
                        site=site,
                        estimate=own.estimates[place] * units[place],
                        se=own.errors[place] * units[place],
                        people=round(own.people[place]),
                    )

    @property
    def _units(self) -> Array:
        space = self.prepared.space
        return space.scale[: len(space.layout.features)] * self.hypothesis.unit

    def _rows(
        self, model: ModelName, test: Inference, people: Array, pooled: Pooled | None
    ) -> Iterator[Association]:
        names, units, p = self.prepared.space.layout.features, self._units, test.p
        size, lower, upper = test.sizes(self.hypothesis, self.within)
        wanted = [name not in self.prepared.set_aside for name in names]
        used, q = np.flatnonzero(np.isfinite(p + size) & wanted), np.ones(len(names))
        q[used] = q_values(p[used])
        columns: dict[str, Any] = {
            "estimate": test.estimate * units,
            "se": test.error * units,
            "p": p,
            "q": q,
            "size": size,
            "size_lower": lower,
            "size_upper": upper,
            "people": np.round(people),
            "i2": pooled.i2 if pooled else np.nan,
            "tau2": pooled.tau2 * units**2 if pooled else np.nan,
            "statistic": test.statistic,
        }
        table = np.column_stack(np.broadcast_arrays(*columns.values()))[used]
        shared = {"term": self.hypothesis.name, "model": model, "measure": self.hypothesis.measure}
        for place, row in zip(
            used, np.where(np.isfinite(table), table, np.array(None)), strict=True
        ):
            cells = dict(zip(columns, row, strict=True))
            yield Association.model_validate({"feature": names[place], **shared, **cells})


def pooled_inference(pooled: Pooled) -> Inference:
    """The z test of a meta-analysis."""
    return Inference(pooled.estimate, pooled.error, pooled.estimate / pooled.error, NORMAL)


def strongest(rows: list[Association], count: int) -> list[Association]:
    """The rows with the smallest p, which in a large study underflows and ties."""
    return nsmallest(count, rows, key=lambda row: (row.p, -abs(row.statistic)))
