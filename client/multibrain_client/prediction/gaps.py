"""The brain-age gap: how much older a scan looks than those of reference people of that age.

All on one scanner get the same model, the same curve and the same offset, whoever they are.
"""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from multibrain_client.data.columns import usable
from multibrain_client.data.records import Records
from multibrain_client.prediction.predicting import predict_site
from multibrain_core.analyses.brain_age import BrainAgeFile, age_design
from multibrain_core.values import Array, Mask

FEWEST = 10
"""Reference people for a scanner's offset. With fewer, it errs by as much as scanners differ."""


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
    def errors(self) -> Array:
        """Beyond what the curve expects at each age."""
        file = self.file
        design = age_design(file.study, file.space).matrix({file.study.predicted: self.age})
        return self.prediction - self.age - design @ file.models.curve


@dataclass(frozen=True)
class Gaps:
    """A model with a site's scanners' offsets, and what the operator should know of them."""

    file: BrainAgeFile
    notes: list[str]

    @classmethod
    def calibrated(cls, people: PredictedAges, at_reference: Mask) -> Self:
        """Take each new scanner's offset from the site's `reference` list, or else from these."""
        records, errors, offsets = people.records, people.errors, dict(people.file.offsets)
        inside = records.among(records.reference) if records.reference else at_reference
        inside = (inside & ~records.among(records.predicted_only))[usable(records)]
        scanner, notes = records.scanner[usable(records)], list(people.remarks)
        for name in np.unique(scanner).tolist():
            own = errors[inside & (scanner == name) & ~np.isnan(errors)]
            gaps = f"The gaps on scanner {name!r}" if name else "The gaps"
            if name in offsets:
                notes.append(f"{gaps} rest on the saved calibration.")
            elif len(own) >= FEWEST:
                offsets[name] = own.mean()
                error = own.std(ddof=1) / np.sqrt(len(own))
                notes.append(
                    f"{gaps} are calibrated on {len(own)} reference people, and share a standard "
                    f"error of {error:.2g} from that."
                )
            else:
                notes.append(
                    f"{gaps} are not calibrated, and may all be off by years: compare them only "
                    f"with each other, or add {FEWEST} reference people with an age."
                )
        if ageless := np.isnan(people.age).sum():
            notes.append(f"{ageless} subjects have no age, and so a prediction but no gap.")
        return cls(people.file.replace(offsets=offsets), notes)

    def table(self, ages: PredictedAges) -> tuple[list[str], list[tuple[object, ...]]]:
        """The header and lines of gaps.csv."""
        records, usual = ages.records, self.file.models.offset
        rows = usable(records)
        gaps = ages.errors - [self.file.offsets.get(name, usual) for name in records.scanner[rows]]
        columns = {
            "subject": records.target.index[rows].tolist(),
            **({"session": list(compress(records.sessions, rows))} if records.sessions else {}),
            "prediction": ages.prediction.tolist(),
            "gap": ["" if np.isnan(gap) else gap for gap in gaps.tolist()],
        }
        return list(columns), list(zip(*columns.values(), strict=True))
