"""What a site says of its people when a study opens."""

import numpy as np
import pandas as pd

from multibrain_client.data.columns import as_levels, is_text, rough_sizes
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_core.privacy.policy import Policy
from multibrain_core.protocol.census import Contribution

USUAL_CODINGS = [("f", "m"), ("female", "male"), ("no", "yes"), ("0", "1"), ("1", "2")]


def describe(members: ContributingSet) -> Contribution | None:
    """A contributing set's part of the census, without the counts and names of only a few."""
    if not len(members):
        return None
    study, records, policy = members.study, members.records, members.records.policy
    classes = None
    if study.classes and members.labelled:
        labels = records.target[members.rows].to_numpy(dtype=int)
        counts = np.bincount(labels, minlength=len(study.classes)).tolist()
        classes = tuple(counts) if policy.allows(*counts) else None
    levels = {}
    for name in study.extras:
        column = records.covariates[name][members.rows]
        if is_text(column) or column.nunique() <= 2:
            levels[name] = _levels_to_name(as_levels(column).value_counts(), policy)
    return Contribution(
        people=len(members),
        labelled=members.labelled,
        classes=classes,
        features=tuple(records.places),
        levels=levels,
        sizes=rough_sizes(records, study, members.rows, policy.min_subjects),
        scanners=members.scanners,
        left_out={why: n if policy.allows(n) else None for why, n in members.left_out().items()},
        processing=dict(records.processing),
        parcellation=records.parcellation,
        geometry=records.scans.geometry if records.scans else None,
    )


def _levels_to_name(counts: "pd.Series[int]", policy: Policy) -> tuple[str, ...]:
    """The levels that pass rule 1, or both levels of the one usual coding that fits."""
    fitting = [coding for coding in USUAL_CODINGS if set(counts.index) <= set(coding)]
    if len(fitting) == 1:
        return fitting[0]
    return tuple(sorted(counts.index[counts >= policy.min_subjects]))
