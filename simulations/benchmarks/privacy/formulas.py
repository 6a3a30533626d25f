"""What the formula of a derived feature gives of the one person who has a bad cell in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from benchmarks.privacy.observed import Observed
from benchmarks.studies import Tables
from multibrain_core.privacy import relations
from multibrain_core.statistics.preparation.basis import ProductsAlong
from multibrain_core.study.schema import Study
from multibrain_core.values import Array


@contextmanager
def unrounded() -> Iterator[None]:
    """Sites and the coordinator make a basis from the exact features."""
    with patch.object(relations, "ROUNDING_ERRORS", 0):
        yield


def bad_cell_cosine(study: Study, tables: Tables, error: float, seed: int) -> float:
    """How like a person's row, along the sketch's directions, is what the formula leaves of it.

    The study gets a further feature, a weighted mean of all others. In one person it is off by
    `error` standard deviations. Both rows are whitened. It is 0 if rule 1 sets the feature aside.
    """
    rng = np.random.default_rng(seed)
    # A site would take a thickness of 0 for a gap, which is a further bad cell.
    whole = {site: own.filter(like="_thickness").gt(0).all(axis=1) for site, own in tables.items()}
    tables = {site: own[whole[site]].copy() for site, own in tables.items()}
    names = list(Observed.of(study, tables).recording.space.layout.features)
    weights, score = rng.dirichlet(np.ones(len(names))), f"{names[-1]}_{names[-1]}"
    tables = {site: own.fillna(own[names].mean()).copy() for site, own in tables.items()}
    scores = {site: own[names].to_numpy() @ weights for site, own in tables.items()}
    site = list(tables)[seed % len(tables)]
    person = int(rng.integers(len(tables[site])))
    scores[site][person] += error * np.concatenate(list(scores.values())).std()
    tables = {site: own.assign(**{score: scores[site]}) for site, own in tables.items()}

    observed = Observed.of(study, tables)
    if score not in observed.recording.space.layout.features:
        return 0
    (release,) = observed.recording.of(ProductsAlong)
    assert isinstance(release.statistic, ProductsAlong)
    directions, products = release.statistic.directions, release.total.columns
    whitening = np.linalg.inv(np.linalg.cholesky(directions.T @ products))
    space, formula = observed.recording.space, dict(zip(names, -weights, strict=True)) | {score: 1}
    guess = (space.scale * [formula[name] for name in space.layout.features]) @ products
    truth = observed.standardised(tables[site].iloc[[person]])[0] @ directions
    return _cosine(whitening @ guess, whitening @ truth)


def _cosine(one: Array, other: Array) -> float:
    return float(abs(one @ other) / np.linalg.norm(one) / np.linalg.norm(other))
