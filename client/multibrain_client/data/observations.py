"""From a site's records to the rows of the study's linear model."""

from dataclasses import replace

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
from multibrain_core.data.design import Design, Values
from multibrain_core.data.feature_space import Space
from multibrain_core.data.observations import Observations
from multibrain_core.study.column_names import canonical_level
from multibrain_core.study.schema import OTHER, Study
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


def of_any_diagnosis(study: Study) -> Study:
    """The study as a clinic reads it, whose patients may be at levels that it never met.

    That holds for a column of the reference, unless it is a term too.
    """
    terms = {factor.column for term in study.parsed_terms for factor in term}
    if study.target and study.target not in terms:
        study = study.replace(classes=(*study.reference_levels[study.target], OTHER))
    return study.replace(levels={name: own for name, own in study.levels.items() if name in terms})


def term_values(records: Records, design: Design, y: Array) -> Values:
    """The values of the columns that the design's terms use, and of no others."""
    columns = dict.fromkeys(factor.column for term in design.terms for factor in term)
    layout = design.space.layout
    layout = layout.without({each.name for each in layout.covariates} - columns.keys())
    design = replace(design, space=design.space.replace(layout=layout))
    values = design.values(covariate_columns(records, layout), y)
    return {name: values[name] for name in columns}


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
