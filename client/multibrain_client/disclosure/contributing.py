"""The one set of people on whom all of a site's releases in a study rest (rule 1)."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Self

import numpy as np

from multibrain_client.data.columns import usable
from multibrain_client.data.records import Records
from multibrain_core.privacy.identifying_columns import extremity
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices, Mask

FEWEST_CONTRIBUTORS = 3
"""Even under the open policy, a site needs a spread."""


OTHERS_SPREAD, IF_SKEWED = 0.9, 0.1
"""The share of this site's variance that the rest of its group is taken to have."""

LONG_TAIL = 4
"""A label this many times the upper quartile. With such tails, sites differ much by chance."""

IMPLAUSIBLE = 50**2
"""A label 50 standard deviations out is a typing error or a code."""


@dataclass(frozen=True)
class ContributingSet:
    """The people of a site who are behind its releases, as rows of its records."""

    study: Study
    records: Records
    rows: Mask
    labelled: bool

    @classmethod
    def of(cls, study: Study, records: Records) -> Self:
        """The labelled people if they are enough, else everyone as a target, else nobody."""
        fewest = max(records.policy.min_subjects, FEWEST_CONTRIBUTORS)
        everyone = usable(records) & ~records.among(records.predicted_only)
        labelled = everyone & records.target.notna().to_numpy() & records.having(study.term_columns)
        if labelled.sum() >= fewest:
            return cls(study, records, labelled, labelled=True)
        return cls(study, records, everyone & (everyone.sum() >= fewest), labelled=False)

    def __len__(self) -> int:
        return int(self.rows.sum())

    @property
    def concealed(self) -> Self:
        """The same people without their labels, if those are protected."""
        if not self.study.protected:
            return self
        return replace(self, study=self.study.concealed, records=_unlabelled(self.records))

    @property
    def subjects(self) -> list[str]:
        return self.records.target.index[self.rows].tolist()

    def deal(self, parts: int) -> Indices:
        """Each member's part, if the site is split. Neither labels nor the seed move anyone."""
        return shuffle_ranks(self.subjects, "parts") % parts

    @cached_property
    def scanner(self) -> Indices:
        """Each member's scanner. Small ones count as one, or if still small as the largest."""
        minimum = max(self.records.policy.min_subjects, FEWEST_CONTRIBUTORS)
        names = self.records.scanner[self.rows]
        _, scanner, counts = np.unique(names, return_inverse=True, return_counts=True)
        small = counts[scanner] < minimum
        if small.any():
            scanner[small] = len(counts) if small.sum() >= minimum else counts.argmax()
        return np.unique(scanner, return_inverse=True)[1]

    @property
    def scanners(self) -> tuple[int, ...]:
        counts = np.bincount(self.scanner).tolist()
        return tuple(counts) if len(counts) > 1 else ()

    def left_out(self) -> dict[str, int]:
        records, has_values = self.records, usable(self.records)
        other_level = has_values & records.among(records.predicted_only)
        lacking = "no value for a term" if self.study.terms else "no label"
        why = lacking if len(self) else "too few people at the site"
        return {
            **records.dropped,
            "most features missing": int(np.sum(~has_values)),
            "predicted only": int(other_level.sum()),
            why: int(np.sum(has_values & ~other_level & ~self.rows)),
        }

    def labels(self, rows: Mask, group_people: int) -> Array:
        """The numeric labels of these members, as they may be summed in a group of this size.

        A target cannot be set aside like other columns. So a label that could hold over half of
        the group's sum of squares is capped at the distance of the next.
        """
        y = self.records.y[self.rows][rows]
        outweighs, others = extremity(y[:, None])[0], group_people - len(y)
        skewed = np.abs(y).max() > LONG_TAIL * np.quantile(np.abs(y), 0.75)
        hidden = OTHERS_SPREAD * len(y) + (IF_SKEWED if skewed else OTHERS_SPREAD) * others
        if self.records.policy.open or outweighs <= hidden:
            return y
        centre = np.median(y)
        distances = np.abs(y - centre)
        if outweighs > IMPLAUSIBLE:
            subject = self.subjects[np.flatnonzero(rows)[distances.argmax()]]
            raise self.records.fault(
                self.study.target,
                f"subject {subject!r} has {y[distances.argmax()]:g}, far "
                "beyond all others; correct it, or list it under 'missing' in site.toml.",
            )
        limit = np.sort(distances)[-2]
        return y.clip(centre - limit, centre + limit)


def _unlabelled(records: Records) -> Records:
    visits = records.visits and _unlabelled(records.visits)
    return replace(records, target=records.target.mask(records.target.notna(), 0), visits=visits)


def shuffle_ranks(subjects: list[str], purpose: str) -> Indices:
    """Each subject's place in a random order that depends on the IDs alone."""
    digests = [sha256(f"{purpose}/{subject}".encode()).hexdigest() for subject in subjects]
    return np.argsort(np.argsort(digests))
