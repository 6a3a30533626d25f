"""What a site keeps of a study's people, so that later studies can be held against it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, reduce
from itertools import compress
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from multibrain_client.data.columns import as_levels, is_text
from multibrain_client.data.observations import in_reference
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.secret import Secret
from multibrain_core.data.design import row_products
from multibrain_core.federation.arrangement import Arrangement
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.study.schema import IMAGES
from multibrain_core.values import Array, Mask, Value, VoxelArray

DIGEST_BYTES = 12

RECOGNISING = 32
"""The most features by which people are recognised."""

WINDOWS, WINDOW = 16, 8
"""An image is recognised by this many runs of that many voxels."""


class Measurements(Value):
    """Some columns of some people, whom only keyed digests name."""

    ids: tuple[str, ...]
    names: tuple[str, ...]
    features: int
    """How many of the columns, the first ones, are features."""
    filled: Array
    """(people, columns), with the column's mean in a missing cell."""
    missing: VoxelArray

    @classmethod
    def of(cls, members: ContributingSet, secret: Secret) -> Self:
        """The members' features, covariates and target, with a column for each level."""
        records, study = members.records, members.study
        features = _of_images(members) if records.scans else records.features[members.rows]
        others = [records.covariates[name][members.rows] for name in study.extras]
        if members.labelled and study.target:
            target = records.target[members.rows].rename(study.target)
            others.append(target.map(dict(enumerate(study.classes))) if study.classes else target)
        table = pd.concat([features, *map(_as_numbers, others)], axis=1)
        values = table.to_numpy(dtype=float)
        missing = np.isnan(values)
        means = np.nansum(values, axis=0) / np.sum(~missing, axis=0).clip(1)
        return cls(
            ids=tuple(digest(secret, "subject", each.encode()) for each in members.subjects),
            names=tuple(table.columns.tolist()),
            features=features.shape[1],
            filled=np.where(missing, means, values),
            missing=missing,
        )

    @cached_property
    def place(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.names[: self.features]

    def only(self, features: Iterable[str], rows: Mask) -> "Measurements":
        """The same without any other features or people."""
        wanted = set(features)
        kept = np.array([name in wanted for name in self.names], dtype=bool)
        kept[self.features :] = True
        return Measurements(
            ids=tuple(compress(self.ids, rows)),
            names=tuple(compress(self.names, kept)),
            features=int(kept[: self.features].sum()),
            filled=self.filled[np.ix_(rows, kept)],
            missing=self.missing[np.ix_(rows, kept)],
        )


class Footprint(Value):
    """The weights with which a site's people entered a study's totals, and their values."""

    format: Literal[1] = 1
    tokens: tuple[str, ...]
    """For each person, a name that outlasts their ID."""
    measurements: Measurements
    summed: bool = False
    """Whether the measurements entered totals. If not, they only serve to recognise people."""
    unused: tuple[str, ...] = ()
    """Features that were set aside, and entered none."""
    sets: Array
    """(people, sets): ones for those who were summed together."""
    limit: int
    """The fewest people whom the rules would allow those totals."""
    weights: Array
    """(people, any): the sets and scanners, and the sets times each column but the features."""
    dimensions: int = 0
    """Of the features, in the group's matrix."""
    room: int = 0
    """The most that rule 2 would allow this site's group."""

    @classmethod
    def of(
        cls,
        members: ContributingSet,
        own: Measurements,
        tokens: tuple[str, ...],
        arrangement: Arrangement | None,
    ) -> Self:
        """The footprint of a study's totals. Outside any group, only the members' mean leaves."""
        study, records = members.study, members.records
        counted = cls.of_counts(members, own, tokens).replace(measurements=own, summed=True)
        if not (arrangement and (groups := arrangement.groups_of(records.site))):
            return counted
        sizes, sets = arrangement.group_sizes, np.eye(len(groups))[members.deal(len(groups))]
        columns = own.filled[:, own.features :].copy()
        if study.target and not study.classes:
            for group, rows in zip(groups, sets.T > 0, strict=True):
                columns[rows, -1] = members.labels(rows, sizes[group])
            if np.all(columns[:, -1] > 0):
                columns = np.column_stack([columns, np.log(columns[:, -1])])
        if (reference := study.reference_class) is not None:
            inside = records.y[members.rows, None] == reference
            columns = np.hstack([columns, columns * inside])
        columns = np.hstack([columns, *_of_terms(members)])
        width = records.scans.geometry.size if records.scans else own.features
        return counted.replace(
            sets=sets,
            limit=max(counted.limit, arrangement.behind_matrix, arrangement.behind_basis),
            weights=np.hstack([counted.weights, sets, *(columns * s[:, None] for s in sets.T)]),
            dimensions=min(width, min(sizes.values()) // PEOPLE_PER_DIMENSION),
            room=min(sizes[group] for group in groups) // PEOPLE_PER_DIMENSION,
        )

    @classmethod
    def of_counts(
        cls, members: ContributingSet, own: Measurements, tokens: tuple[str, ...]
    ) -> Self:
        """The footprint of a census, which counts by scanner and class. It has a few features."""
        kinds = [members.scanner]
        if members.labelled and members.study.classes:
            kinds.append(members.records.y[members.rows].astype(int))
        weights = np.hstack([np.eye(kind.max() + 1)[kind] for kind in kinds])
        some, ones = own.feature_names[:: own.features // RECOGNISING + 1], np.ones(len(tokens))
        return cls(
            tokens=tokens,
            measurements=own.only(some, ones > 0),
            sets=ones[:, None],
            limit=members.records.policy.min_subjects,
            weights=weights,
        )


class Earlier(NamedTuple):
    """An earlier study's name and footprint. Its measurements stay on disk until they are read."""

    study: str
    footprint: Footprint
    read: Callable[[], Measurements]

    @classmethod
    def of(cls, study: str, load: Callable[[], Footprint]) -> Self:
        own, none = (whole := load()).measurements, np.empty(0)
        tokens, ids = (tuple(map(sys.intern, names)) for names in (whole.tokens, own.ids))
        footprint = whole.replace(
            tokens=tokens,
            measurements=own.replace(ids=ids, filled=none, missing=none),
            sets=whole.sets.copy(),
            weights=whole.weights.copy(),
        )
        return cls(study, footprint, lambda: load().measurements)


def digest(secret: Secret, purpose: str, content: bytes) -> str:
    """A short keyed digest, as text."""
    return secret.digest(purpose, content)[:DIGEST_BYTES].hex()


def _as_numbers(column: "pd.Series[float] | pd.Series[str]") -> pd.DataFrame:
    if not is_text(column):
        return column.astype(float).to_frame()
    codes, given = pd.factorize(column)
    own = np.array([level.casefold() for level in as_levels(pd.Series(given))], object)
    levels = np.unique(own)
    # A missing value's code is −1.
    indicators = np.vstack([own[:, None] == levels, np.full(len(levels), np.nan)])[codes]
    return pd.DataFrame(indicators, column.index, [f"{column.name} = {each}" for each in levels])


def _of_terms(members: ContributingSet) -> Iterator[Array]:
    """The weights that a linear model adds: products of terms, reference people, later scans."""
    study, records = members.study, members.records
    if not (study.terms and members.labelled):
        return
    scans = records.visits or records
    person = records.target.index[members.rows].get_indexer(scans.target.index)
    (used,) = np.nonzero((person >= 0) & in_reference(scans, study))
    fitted = csr_array((np.ones(len(used)), (person[used], used)), (len(members), len(person)))
    numbers = {n: _as_numbers(scans.covariates[n]).fillna(0).to_numpy() for n in study.term_columns}
    for term in study.parsed_terms:
        blocks = [numbers[factor.column] for factor in term if factor.column in numbers]
        if len(blocks) > 1 or study.reference or records.visits:
            yield fitted @ reduce(row_products, blocks, np.ones((len(person), 1)))
    if study.reference or records.visits:
        yield fitted.sum(axis=1)[:, None]
    if records.visits:
        # A corrected value in any scan changes this column in one person.
        yield fitted @ np.nansum(scans.features.to_numpy(), axis=1, keepdims=True)


def _of_images(members: ContributingSet) -> pd.DataFrame:
    """A few voxels of each image, and a checksum that changes with any voxel."""
    scans = members.records.scans
    assert scans is not None
    size = scans.geometry.size
    starts = np.unique(np.linspace(size / 4, 3 * size / 4, WINDOWS).astype(int))
    voxels = np.hstack([scans.read(start, min(start + WINDOW, size)) for start in starts])
    frame = pd.DataFrame(voxels, index=members.records.target.index).add_prefix("voxel ")
    checksums = [sum(int(m.checksum[:8], 16) for m in scan.maps) for scan in scans.scans]
    frame.insert(0, IMAGES, checksums)
    return frame[members.rows]
