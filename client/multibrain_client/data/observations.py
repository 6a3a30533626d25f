"""From a site's records to the rows of the study's linear model."""

import numpy as np

from multibrain_client.data.columns import (
    arrange,
    as_levels,
    covariate_columns,
    filled,
    typical,
    usable,
)
from multibrain_client.data.records import Records
from multibrain_core.data.feature_space import Space
from multibrain_core.data.observations import Observations
from multibrain_core.study.column_names import canonical_level
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices, Mask


def in_reference(records: Records, study: Study) -> Mask:
    """The rows at the study's reference levels: all, if it names none."""
    inside = np.ones(len(records.y), dtype=bool)
    for name, levels in study.reference_levels.items():
        if name == study.target:
            inside &= records.y == study.reference_class
        else:
            found = as_levels(records.covariates[name]).map(canonical_level, na_action="ignore")
            inside &= found.isin(list(map(canonical_level, levels))).to_numpy()
    return inside


def observe(
    records: Records,
    study: Study,
    space: Space,
    rows: Mask,
    y: Array,
    scanner: Indices,
    features: Array | None = None,
) -> Observations:
    """The usable scans of the people in `rows`, given their labels and scanners' numbers.

    Standardised `features`, if given, stand in place of those that were read.
    """
    scans = records.visits or records
    person = records.target.index[rows].get_indexer(scans.target.index)
    used = (person >= 0) & usable(scans) & scans.having(study.term_columns)
    person, first = person[used], len(space.layout.features)
    if features is None:
        features = space.standard(arrange(scans, space.layout)[used])[:, :first]
    design, covariates = study.design(space), covariate_columns(scans, space.layout)[used]
    # Only a covariate that is not a term can be missing here.
    covariates = filled(covariates, typical(covariates, space.layout.replace(features=())))
    values = design.values(filled(covariates, space.centre[first:]), y[person])
    same_scanner = scans.scanner[used] == records.scanner[rows][person]
    # A prediction's reference class is for its confounds alone, and a protected one is secret.
    reference = in_reference(scans, study.concealed)[used] | (not study.terms)
    first_scans = np.unique(person, return_index=True)[1]
    return Observations(
        design=design.matrix(values),
        features=features,
        cells=design.cells(values),
        person=person,
        scanner=scanner[person],
        fitted=reference & same_scanner,
        typical=np.nan_to_num(typical(features[first_scans], space.layout.replace(covariates=()))),
    )
