"""What a reader must know of how a study's terms were fitted."""

from collections.abc import Iterator

import numpy as np

from multibrain_core.data.sample import Target
from multibrain_core.errors import InputError, listed
from multibrain_core.statistics.protected.terms import FURTHEST
from multibrain_core.study.schema import Study
from multibrain_core.study.terms import spelled
from multibrain_server.linear_model.hypotheses import Hypothesis
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.report.cells import counted, prose, rounded


def remarks(
    study: Study, target: Target, setup: ModelSetup, wanted: list[Hypothesis]
) -> Iterator[str]:
    """On effects beside interactions, and on what the disclosure rules changed."""
    design = setup.design
    for term in dict.fromkeys(hypothesis.term for hypothesis in wanted):
        own = {factor.column for factor in term}
        products = [names for t in design.terms if own < (names := {f.column for f in t})]
        places = [
            f"{name} is {c.levels[0] if c.levels else rounded(c.centre) + ', its mean'}"
            for name, c in design.codings.items()
            if name in set().union(*products) - own
        ]
        if places:
            yield (
                f"Beside its interaction, the effect of {spelled(term)} is that where "
                f"{prose(places)}."
            )
    if features := np.count_nonzero(setup.filled):
        yield (
            f"In {counted(int(features), 'feature')}, a few missing values were filled with a "
            "mean, as leaving so few people out would single them out."
        )
    if study.protected and not study.classes:
        low, high = map(rounded, target.restore(np.array([-FURTHEST, FURTHEST])))
        yield (
            f"To protect it, {study.target} was cut off at {low} and {high}. The slope is on "
            "that cut score, and steeper than on the whole if a long tail lies beyond."
        )
    if study.every_visit and not setup.partition.strata:
        yield "Nobody had a second scan on the same scanner."
    if setup.merges_strata:
        yield (
            "Where only a few people had some number of scans, they were weighted like those with "
            "a similar number, so that totals would not single them out."
        )


def check_pooled(hypothesis: Hypothesis, sites: list[str], minimum: int) -> None:
    """Refuse a meta-analysis of fewer than two sites."""
    if len(sites) < 2 and not hypothesis.joint:
        raise InputError(
            f"'meta' needs two sites that can estimate {hypothesis.name!r} alone, with {minimum} "
            f"people at each level, and {listed(sites) or 'none'} can; use 'mixed' or 'fixed'."
        )
