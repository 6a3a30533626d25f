"""Predict a held-out site's labelled people, with the help of a few of its other labels or none.

The first people in a seeded order give their labels, and the rest are predicted. Then those first
ones are predicted in turns, with others' labels: scores over the rest alone would, beside the
totals over everyone, be about the few who gave theirs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from multibrain_client.disclosure.contributing import shuffle_ranks
from multibrain_client.prediction.predicting import blank_predictions
from multibrain_core.data.sample import Sample
from multibrain_core.methods.fitted import Fitted
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices

MOST_LABELS_SHARE = 0.8
"""Validation gives a site at most this share of its labels, which bounds the number of turns."""


@dataclass(frozen=True)
class Turns:
    """The order in which a held-out site's people give their labels and are predicted."""

    order: Indices
    labels: int
    turn: Indices
    """For each person, the turn in which they are predicted."""

    @classmethod
    def of(cls, subjects: list[str], study: Study) -> Self:
        ranks, people = shuffle_ranks(subjects, f"labels {study.seed}"), len(subjects)
        labels = min(study.validation.labels, int(MOST_LABELS_SHARE * people))
        return cls(np.argsort(ranks), labels, (people - 1 - ranks) // (people - labels))

    def predict(self, fitted: Fitted, sample: Sample, scanner: NDArray[np.str_]) -> Array:
        predictions = blank_predictions(sample)
        for turn in np.unique(self.turn):
            wanted = self.turn == turn
            given = sample.with_labels(self.order[~wanted[self.order]][: self.labels])
            for name in np.unique(scanner[wanted]):
                adapted, rows = (
                    fitted.adapt(given.only(scanner == name)),
                    wanted & (scanner == name),
                )
                predictions[rows] = adapted.predict(given.only(rows))
        return predictions
