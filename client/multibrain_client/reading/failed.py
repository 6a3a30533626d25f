"""Leave a site's failed scans out of its records, as 'exclude' would, and name them."""

from dataclasses import replace
from itertools import compress

import numpy as np

from multibrain_client.data.columns import usable
from multibrain_client.data.failed_scans import FEWEST, is_blank, unlike_the_rest
from multibrain_client.data.records import Records
from multibrain_client.reading.images.attach import mask_of
from multibrain_client.scans.index import Scans
from multibrain_core.errors import InputError, listed
from multibrain_core.study.column_names import matches
from multibrain_core.study.schema import IMAGES, Study
from multibrain_core.values import Array, Mask

STEP = "failed scan"

A_FEW, MOST_SHARE = 2, 0.1
"""More unlike scans than both may be another scanner or population, so the site is asked."""

MOST_STRAYS = 1 / 30
"""A larger share of doubtful scans is more likely a group of patients, and is learned from."""

RUNS, RUN = 48, 128
"""An image is judged on that many runs of this many voxels, spread over the mask."""


def without_failed(records: Records, study: Study) -> Records:
    """The records without the scans that are blank, or grossly unlike the site's others.

    A stray scan that may be either a failure or a patient's stays, as one that is only predicted.
    """
    table = records.visits or records
    blank, gross, doubtful = _judged(table, study)
    failed = blank | gross
    if not (failed | doubtful).any():
        return records
    if failed.all():
        raise InputError("every scan is blank; make them again.")
    columns = "images" if study.has_images else "*"
    vouch = f'if the values are right, put same_units = ["{columns}"] in site.toml or the study'
    if gross.sum() > max(A_FEW, MOST_SHARE * len(gross)):
        raise InputError(
            f"{gross.sum()} of {len(gross)} scans are grossly unlike the others "
            f"({_names(table, gross)}). Convert their units, list them under 'exclude' in "
            f"site.toml, or {vouch}."
        )
    stray = doubtful & (doubtful.mean() <= MOST_STRAYS)
    sentences = {
        "Left out as failed scans, being blank: {}.": blank,
        "Left out as failed scans, being grossly unlike the site's others: {}. "
        f"Process them again, or {vouch}.": gross,
        "Given their own results, but not learned from or scored, as they may have failed: {}. "
        f"Look at them, and {vouch}.": stray,
        "Kept, but so unlike the site's others that they may have failed: {}. "
        "Look at them, and list any that has under 'exclude' in site.toml.": doubtful & ~stray,
    }
    notes = [text.format(_names(table, rows)) for text, rows in sentences.items() if rows.any()]
    strays = frozenset(table.target.index[stray])
    kept = replace(
        _only(table, ~failed),
        target=table.target.mask(table.among(strays))[~failed],
        predicted_only=table.predicted_only | strays,
    )
    if records.visits:
        kept = replace(_first_visits(kept), visits=kept)
    dropped = {**records.dropped, STEP: int(failed.sum())}
    return replace(kept, notes=(*records.notes, *notes), dropped=dropped)


def _judged(table: Records, study: Study) -> tuple[Mask, Mask, Mask]:
    """Which scans are blank, which are grossly unlike the others, and which are in doubt."""
    vouched = (*study.same_units, *table.same_units)
    if table.scans:
        blank = np.array([not all(each.size for each in scan.maps) for scan in table.scans.scans])
        values = np.empty((len(blank), 0)) if IMAGES in vouched else _sample(table.scans, study)
    else:
        values = table.features.to_numpy()
        blank = is_blank(values)
        if vouched:
            judged = [not any(matches(name, each) for each in vouched) for name in table.places]
            values = values[:, [] if IMAGES in vouched and study.atlas else judged]
    gross, doubtful = np.zeros((2, len(blank)), dtype=bool)
    rows, scanner = usable(table) & ~blank, table.scanner
    # A scanner with enough scans is its own measure, since it may have its own scale.
    scanners = (rows & (scanner == name) for name in np.unique(scanner))
    for own in rows, *(each for each in scanners if FEWEST <= each.sum() < rows.sum()):
        gross[own], doubtful[own] = unlike_the_rest(values[own])
    return blank, gross, doubtful


def _sample(scans: Scans, study: Study) -> Array:
    """Some voxels of every image, from the brighter part of the mask, which is not background."""
    inside = mask_of(study, scans)
    starts = RUN * np.flatnonzero(np.logical_or.reduceat(inside, np.arange(0, len(inside), RUN)))
    # Steps of the golden ratio keep in time with no axis of the grid.
    starts = np.unique(starts[(np.arange(RUNS) * 0.618034 % 1 * len(starts)).astype(int)])
    runs = [(start, min(start + RUN, len(inside))) for start in starts.tolist()]
    values = np.hstack([scans.read(a, b, np.nan)[:, inside[a:b]] for a, b in runs]).astype(float)
    brightness = np.median(np.abs(np.nan_to_num(values)), axis=0)
    return values[:, brightness >= brightness.mean() / 2]


def _names(table: Records, rows: Mask) -> str:
    names = table.target.index.tolist()
    if table.sessions:
        names = [f"{name} {session}" for name, session in zip(names, table.sessions, strict=True)]
    return listed(compress(names, rows), most=len(names))


def _only(table: Records, rows: Mask) -> Records:
    scans = table.scans
    return replace(
        table,
        features=table.features[rows],
        covariates=table.covariates[rows],
        target=table.target[rows],
        sessions=tuple(compress(table.sessions, rows)),
        scans=scans and replace(scans, scans=tuple(compress(scans.scans, rows))),
    )


def _first_visits(visits: Records) -> Records:
    first = _only(visits, ~visits.target.index.duplicated())
    scanners = zip(first.target.index, first.scanner.tolist(), strict=True)
    return replace(first, sessions=(), scanners={who: name for who, name in scanners if name})
