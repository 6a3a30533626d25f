"""Settle, from counts alone, on whom each feature's linear model is fitted (rule 1)."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from multibrain_core.data.design import Design
from multibrain_core.data.observations import COMPLETE, Partition
from multibrain_core.errors import InputError, listed
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION, Policy
from multibrain_core.statistics.linear.counts import (
    MOST_SCANS,
    AbsenceCounts,
    CellCounts,
    DesignCounts,
)
from multibrain_core.values import Array
from multibrain_server.prepared import Prepared

MOST_INCOMPLETE = 500
"""Features whose absentees are compared pair by pair. Any further ones are set aside."""

MOST_ABSENT = 0.1
"""A protected term is taken to vary among those who have a feature as it does among everyone.

That would bias the term's own effect. A reference only moves a norm or standard, to which each
site then calibrates on its own people, and so has no such limit.
"""

NO_REFERENCE = "Nobody is at the levels of 'reference' in the study; check their spelling."
TOO_FEW = "too few people have it, in all or at some level of a term"


@dataclass(frozen=True)
class ModelSetup:
    """A study's design, without any protected term, and whom rule 1 lets it be fitted on."""

    design: Design
    partition: Partition = field(default_factory=Partition)
    counts: CellCounts | None = None
    filled: Array = field(default_factory=lambda: np.zeros(1))
    """For each feature, how many people's values sites fill in, being too few to leave out."""
    set_aside: dict[str, str] = field(default_factory=dict)

    @classmethod
    async def settle(cls, prepared: Prepared) -> Self:
        """One round of counts, and one more if many people lack a feature."""
        study, policy = prepared.study, prepared.policy
        design = study.design(prepared.space)
        if both := [name for name, c in design.codings.items() if c.knots and c.levels]:
            raise InputError(
                f"'terms' has a spline of {listed(both)}, which has levels at the sites; "
                "write the column by itself."
            )
        (counts,) = await ask([Question(DesignCounts(), prepared.plan.everyone)])
        _check_counts(design, counts, policy)
        like, filled, set_aside = await _patterns(prepared, design, counts)
        # Those who lack a feature would be only a few in some stratum.
        merged = bool(like) and not policy.open
        strata = _strata(counts, policy, merged) if study.every_visit else ()
        return cls(design, Partition(like=like, strata=strata), counts, filled, set_aside)

    def stratum_scans(self) -> Array:
        """Each stratum's harmonic mean of scans a person."""
        if not (self.partition.strata and self.counts):
            return np.ones(1)
        people, starts = self.counts.by_scans[:, 0], np.array(self.partition.strata) - 1
        sizes = np.add.reduceat(people, starts)
        return np.asarray(sizes / np.add.reduceat(people / np.arange(1, MOST_SCANS + 1), starts))

    @property
    def merges_strata(self) -> bool:
        """Whether people with different numbers of scans have to be weighted alike."""
        found = int(np.count_nonzero(self.counts.by_scans[:, 0])) if self.counts else 0
        return 0 < len(self.partition.strata) < found


def _needed(design: Design, policy: Policy) -> int:
    """The people whom rule 2 asks for behind the model's products."""
    columns = len(design.names) + 2
    return columns if policy.open else max(policy.min_subjects, PEOPLE_PER_DIMENSION * columns)


def _check_counts(design: Design, counts: CellCounts, policy: Policy) -> None:
    people, *cells = counts.by_scans.sum(axis=0)
    if not people:
        raise InputError(NO_REFERENCE)
    if people < _needed(design, policy):
        raise InputError(
            f"A model of {len(design.names)} columns needs {_needed(design, policy)} people to be "
            "fitted on; add sites, widen 'reference', or use fewer 'terms' in the study."
        )
    if not policy.allows(counts.others[0]):
        raise InputError(
            "All but a few people are in the 'reference', so totals would single those few out; "
            "leave them out under [include] in the study."
        )
    columns = zip(design.cell_names, cells, counts.others[1:], counts.changing, strict=True)
    for cell, inside, outside, changing in columns:
        who = " and ".join(f"{name} {level!r}" for name, level in cell.items())
        if not cell.keys() <= design.codings.keys():
            outside = changing = 0  # A spline's weights fade out, so only too short a range tells.
        if not policy.allows(inside, outside):
            raise InputError(
                f"Fewer than {policy.min_subjects} people have {who}"
                f"{', in or outside the reference' if counts.others[0] else ''}, so totals would "
                f"single them out; add sites, or take a term of {listed(cell)} out of the study."
            )
        if not policy.allows(changing):
            raise InputError(
                f"Fewer than {policy.min_subjects} people have {who} at some visits only, so "
                "totals would single them out; give each person one level for all their visits."
            )


async def _patterns(
    prepared: Prepared, design: Design, counts: CellCounts
) -> tuple[tuple[int, ...], Array, dict[str, str]]:
    """Leave a feature's absentees out, unless they differ from another's by only a few.

    The two designs' difference would be those few people's terms. Such a feature leaves out the
    other's absentees, or nobody, and sites fill in the rest.
    """
    policy, names, filled = prepared.policy, prepared.space.layout.features, counts.absent.copy()
    noisy_term = prepared.study.protected and prepared.study.reference_class is None
    incomplete = np.flatnonzero(counts.absent >= policy.min_subjects)
    if not len(incomplete):
        return (), filled, {}
    incomplete = incomplete[np.argsort(counts.absent[incomplete], kind="stable")]
    incomplete, further = np.split(incomplete, [MOST_INCOMPLETE])
    set_aside = {names[i]: f"over {MOST_INCOMPLETE} features have fewer gaps" for i in further}
    statistic = AbsenceCounts(features=tuple(incomplete.tolist()))
    ((pairs, absent_cells),) = await ask([Question(statistic, prepared.plan.everyone)])
    everyone, absent = counts.by_scans.sum(axis=0), np.diag(pairs)
    apart = absent[:, None] + absent - 2 * pairs
    like, accepted = np.full(len(names), COMPLETE), []  # type: ignore[var-annotated]
    for place, feature in enumerate(incomplete):
        nearest = min(accepted, key=apart[place].__getitem__, default=place)
        if not accepted or apart[place, nearest] >= policy.min_subjects:
            if noisy_term and absent[place] > MOST_ABSENT * everyone[0]:
                set_aside[names[feature]] = "too many people lack it for protected release"
                continue
            enough = everyone[0] - absent[place] >= _needed(design, policy)
            if not (enough and policy.allows(*everyone[1:] - absent_cells[place])):
                set_aside[names[feature]] = TOO_FEW
                continue
            accepted.append(nearest := place)
        like[feature], filled[feature] = incomplete[nearest], absent[place] - pairs[place, nearest]
    return tuple(like.tolist()), filled, set_aside


def _strata(counts: CellCounts, policy: Policy, merged: bool) -> tuple[int, ...]:
    """Group people by their number of scans, as finely as rule 1 allows at every scanner."""
    repeated = counts.by_scans[1:, 0].sum()
    if not repeated:
        return ()
    if not policy.allows(repeated):
        raise InputError(
            f"Fewer than {policy.min_subjects} people have a second scan, so totals would single "
            "them out; set 'visit' to \"first\" in the study."
        )

    def passes(fewer: int, most: int) -> bool:
        cells = counts.by_scans[fewer:most].sum(axis=0)
        return bool(cells[0]) and policy.allows(*cells) and not counts.sparse[fewer, most]

    starts, most = [], MOST_SCANS
    for fewer in () if merged else range(MOST_SCANS - 1, 0, -1):
        if passes(fewer, most) and passes(0, fewer):
            starts.append((most := fewer) + 1)
    # Each stratum costs as many vectors of rule 2 as the design has columns.
    room = counts.by_scans[:, 0].sum() // (2 * PEOPLE_PER_DIMENSION * counts.by_scans.shape[1])
    return 1, *starts[::-1][: None if policy.open else max(int(room) - 2, 0)]
