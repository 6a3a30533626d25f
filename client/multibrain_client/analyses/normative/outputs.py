"""Write a site's scores, and say what its operator should know of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from multibrain_client.analyses.normative.scoring import Scorer
from multibrain_core.errors import listed
from multibrain_core.images.write import save_map
from multibrain_core.system.files import folder_name, write_table
from multibrain_core.values import Array, Indices, Mask, VoxelArray

LIMIT = 1.96
"""Of the z scores of 95% of reference people."""

FEW = 10
"""With fewer reference people on a scanner, the operator is told that scores are cautious."""

REACH = 0.1
"""A term this share of the sources' range beyond it is remarked on."""


class ScoreFiles(NamedTuple):
    """Where scores go. A study of voxels has `maps` in place of centiles and changes."""

    deviations: Path
    centiles: Path
    changes: Path
    maps: Path


@dataclass(frozen=True)
class SiteScores:
    """Every scan's scores, with NaN for none. For voxels, those are in the written maps alone."""

    scorer: Scorer
    z: Array
    change: Array
    previous: Indices
    """The row that each change is from, or −1."""
    outside: Array
    """(scans, 2): the shares of a scan's z scores below and above the limits."""
    calibrates: Mask

    @classmethod
    def written(cls, scorer: Scorer, files: ScoreFiles) -> Self:
        """Score every scan, and write the tables or images."""
        count = len(scorer.scans.y)
        z, change = np.full((2, count, len(scorer.names)), np.nan)
        previous, outside = np.full(count, -1), np.full((count, 2), np.nan)
        calibrates = np.zeros(count, bool)
        for batch, _, own, steps, inside in scorer.scores():
            rows, changed = batch.rows, ~np.isnan(steps).all(axis=1)
            previous[rows] = np.where(changed, np.roll(rows, 1), -1)
            beyond = np.column_stack([np.sum(own < -LIMIT, axis=1), np.sum(own > LIMIT, axis=1)])
            outside[rows] = beyond / np.sum(~np.isnan(own), axis=1, keepdims=True).clip(1)
            calibrates[rows] = inside
            if scorer.names:
                z[rows], change[rows] = own, steps
            else:
                _save_maps(scorer, rows, own, files.maps, "z")
                _save_maps(scorer, rows[changed], steps[changed], files.maps, "change")
        if scorer.scans.scans:
            scorer.scans.scans.check_unchanged()
        scores = cls(scorer, z, change, previous, outside, calibrates)
        scores._tabulate(files)
        return scores

    def furthest_first(self) -> Indices:
        """The rows that were scored, by their share of z scores beyond the limits."""
        return np.argsort(-self.outside.sum(axis=1), kind="stable")[: self.scorer.scorable.sum()]

    def _tabulate(self, files: ScoreFiles) -> None:
        """A row for each scan, with empty cells where it has no score."""
        scans, names = self.scorer.scans, self.scorer.headers
        subjects, sessions = scans.target.index.tolist(), np.array(scans.sessions)
        ids: dict[str, Iterable[str]] = {"subject": subjects}
        if any(sessions):
            ids["session"] = sessions
        if not names:
            _write(files.deviations, ids, ["share_below", "share_above"], self.outside)
            return
        _write(files.deviations, ids, names, self.z)
        _write(files.centiles, ids, names, 100 * ndtr(self.z))
        if (changed := self.previous >= 0).any():
            ids = {name: list(compress(own, changed)) for name, own in ids.items()}
            ids["since"] = sessions[self.previous[changed]]
            _write(files.changes, ids, names, self.change[changed])

    def notes(self) -> Iterator[str]:
        scorer, scans = self.scorer, self.scorer.scans
        for scanner in np.unique(scans.scanner[scorer.scorable]).tolist():
            yield calibration_note(scorer, scanner)
            if (own := self.calibrates & (scans.scanner == scanner)).sum() >= FEW:
                share = self.outside[own].sum(axis=1).mean()
                yield f"Of their own z scores, {share:.1%} lie beyond ±{LIMIT}, where 5% should."
        if not scorer.scorable.all():
            lacking = listed(scan_names(scorer, ~scorer.scorable))
            yield f"Not scored, for want of a term's value or of most features: {lacking}."
        for column, (rows, low, high) in beyond_the_norm(scorer).items():
            yield (
                f"The norm is extrapolated beyond {column} {low:.3g} to {high:.3g}, where its "
                f"people lie: {listed(scan_names(scorer, rows))}."
            )
        if scans.target.index[scorer.scorable].has_duplicates and self.previous.max() < 0:
            yield (
                "No change was scored. That needs two scans on one scanner, and either a study "
                'with visit = "all" or three reference people scanned twice on it.'
            )


def calibration_note(scorer: Scorer, scanner: str) -> str:
    """On how many reference people a scanner's scores rest."""
    people = round(scorer.evidence(scanner).people.item())
    name = f"Scanner {scanner!r}" if scanner else "The scanner"
    note = f"{name} is calibrated on {people} reference {'person' if people == 1 else 'people'}."
    if people >= FEW:
        return note
    rules = [f"{n} {' or '.join(own)}" for n, own in scorer.file.study.reference_levels.items()]
    return (
        f"{note} Its scores allow for that, and so miss mild deviations. Add people "
        f"{'with ' + ' and '.join(rules) + ', or ' if rules else ''}listed under 'reference' in "
        "site.toml."
    )


def beyond_the_norm(scorer: Scorer) -> dict[str, tuple[Mask, float, float]]:
    """For each numeric term, any rows that lie outside the sources' range, and that range."""
    found = {}
    for name, (low, high) in scorer.file.fitted.ranges.items():
        values, reach = scorer.terms[0][name], REACH * (high - low)
        if (rows := (values < low - reach) | (values > high + reach)).any():
            found[name] = rows, low, high
    return found


def scan_names(scorer: Scorer, rows: Mask | Indices) -> list[str]:
    """Subjects' IDs, each with its session if it has one."""
    scans = scorer.scans
    sessions = np.array(scans.sessions)[rows] if scans.sessions else [""] * len(scans.y[rows])
    return [
        f"{a} (session {b})" if b else a
        for a, b in zip(scans.target.index[rows], sessions, strict=True)
    ]


def as_image(scorer: Scorer, values: Array) -> VoxelArray:
    """Values of the norm's voxels on the whole grid, with 0 elsewhere."""
    image = np.zeros(len(scorer.file.fitted.used), np.float32)
    image[scorer.file.fitted.used] = np.nan_to_num(values)
    return image


def _save_maps(scorer: Scorer, rows: Indices, values: Array, folder: Path, kind: str) -> None:
    images, scans = scorer.scans.scans, scorer.scans
    assert images is not None
    for row, own in zip(rows, values, strict=True):
        parts = scans.target.index[row], scans.sessions[row] if scans.sessions else ""
        name = "+".join(folder_name(part) for part in parts if part)
        geometry = images.scans[row].geometry
        image = images.geometry.carry(as_image(scorer, own), geometry)
        save_map(image, geometry, folder, f"{name}-{kind}")


def _write(path: Path, ids: dict[str, Iterable[str]], names: list[str], values: Array) -> None:
    write_table(path, [*ids, *names], zip(*ids.values(), strict=True), values.round(4))
