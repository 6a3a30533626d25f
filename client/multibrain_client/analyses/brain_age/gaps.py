"""The brain-age gap: how much older a scan looks than those of reference people of that age.

All on one scanner get the same model and the same curve, whoever they are.
"""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
from scipy.linalg import pinvh

from multibrain_client.data.columns import usable
from multibrain_client.data.records import Records
from multibrain_client.prediction.predicting import predict_site
from multibrain_core.analyses.brain_age import BrainAgeFile, age_design
from multibrain_core.numerics.design import with_intercept
from multibrain_core.values import Array, Mask

FEWEST = 10
"""Reference people for a scanner's offset. With fewer, it errs by as much as scanners differ."""

PRIOR_PEOPLE = 15
"""What the sources' curve counts for beside a scanner's own reference people.

Tuned on public data: at IXI and OASIS-1, slopes differ by 0.1 and gaps by 7.5 years, at ages that
spread over 20.
"""


@dataclass(frozen=True)
class PredictedAges:
    """The true and predicted ages of a site's usable rows."""

    file: BrainAgeFile
    records: Records
    age: Array
    prediction: Array
    remarks: list[str]

    @classmethod
    def of(cls, file: BrainAgeFile, records: Records, ages: Array) -> Self:
        """Predict from the features alone. `ages` has a number, or NaN, for each of the records."""
        unlabelled = replace(records, target=records.target * np.nan)
        result = predict_site(file.predictor(records.site), unlabelled)
        file = file.replace(adaptation=result.adapted.adaptation)
        return cls(file, records, ages[usable(records)], result.predictions[:, 0], result.remarks)

    @property
    def design(self) -> Array:
        """The curve's columns, and then ones."""
        study, space = self.file.study, self.file.space
        return with_intercept(age_design(study, space).matrix({study.predicted: self.age}))

    @property
    def errors(self) -> Array:
        """Beyond what the sources' curve expects at each age."""
        models = self.file.models
        return self.prediction - self.age - self.design @ np.append(models.curve, models.offset)


@dataclass(frozen=True)
class Gaps:
    """A model with a site's scanners' curves, and what the operator should know of them."""

    file: BrainAgeFile
    notes: list[str]

    @classmethod
    def calibrated(cls, people: PredictedAges, at_reference: Mask) -> Self:
        """Fit each new scanner's curve on the site's `reference` list, or else on these people."""
        records, errors, design = people.records, people.errors, people.design
        curves, prior = dict(people.file.scanners), np.pad(people.file.models.spread, (0, 1))
        inside = records.among(records.reference) if records.reference else at_reference
        inside = (inside & ~records.among(records.predicted_only))[usable(records)]
        scanner, notes = records.scanner[usable(records)], list(people.remarks)
        for name in np.unique(scanner).tolist():
            own = inside & (scanner == name) & ~np.isnan(errors)
            gaps = f"The gaps on scanner {name!r}" if name else "The gaps"
            if name in curves:
                notes.append(f"{gaps} rest on the saved calibration.")
            elif own.sum() >= FEWEST:
                precision = design[own].T @ design[own] + PRIOR_PEOPLE * prior
                curves[name] = pinvh(precision) @ design[own].T @ errors[own]
                error = errors[own].std(ddof=1) / np.sqrt(own.sum())
                notes.append(
                    f"{gaps} are calibrated on {own.sum()} reference people, and share a standard "
                    f"error of {error:.2g} from that."
                )
            else:
                notes.append(
                    f"{gaps} are not calibrated, and may all be off by years: compare them only "
                    f"with each other, or add {FEWEST} reference people with an age."
                )
        if ageless := np.isnan(people.age).sum():
            notes.append(f"{ageless} subjects have no age, and so a prediction but no gap.")
        return cls(people.file.replace(scanners=curves), notes)

    def table(self, ages: PredictedAges) -> tuple[list[str], list[tuple[object, ...]]]:
        """The header and lines of gaps.csv."""
        records, gaps, rows = ages.records, ages.errors, usable(ages.records)
        for name, curve in self.file.scanners.items():
            gaps -= (records.scanner[rows] == name) * (ages.design @ curve)
        columns = {
            "subject": records.target.index[rows].tolist(),
            **({"session": list(compress(records.sessions, rows))} if records.sessions else {}),
            "prediction": ages.prediction.tolist(),
            "gap": ["" if np.isnan(gap) else gap for gap in gaps.tolist()],
        }
        return list(columns), list(zip(*columns.values(), strict=True))
