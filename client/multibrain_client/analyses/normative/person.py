"""The page that shows where one person deviates from the norm."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from multibrain_client.analyses.normative.outputs import (
    LIMIT,
    as_image,
    beyond_the_norm,
    calibration_note,
)
from multibrain_client.analyses.normative.scoring import ScoredBatch, Scorer
from multibrain_client.pages import render
from multibrain_core.brain.pictures import Drawing, draw_map, draw_regions
from multibrain_core.values import Array

FEWEST_LINES, MOST_LINES = 10, 40
AXIS = 5
"""The z score at either end of a scale, so that a mild deviation never looks strong."""


class _Line(NamedTuple):
    feature: str
    value: str
    usual: str
    centile: str
    z: str
    change: str
    place: str


def person_page(scorer: Scorer, subject: str) -> str:
    """The HTML page of a person's latest scan, with its change from the one before."""
    scans = scorer.scans
    batches = scorer.scores(scans.among(frozenset([subject])))
    scored = max(batches, key=lambda each: each.batch.rows[-1])
    row, z, change = scored.batch.rows[-1], scored.z[-1], scored.change[-1]
    since = "" if np.isnan(change).all() else scans.sessions[scored.batch.rows[-2]]
    drawings = {"Deviations": _drawing(scorer, z)}
    if since:
        drawings[f"Change since session {since}, beyond the usual"] = _drawing(scorer, change)
    columns, count = list(scorer.terms[0]), np.count_nonzero(~np.isnan(z))
    facts = {
        "session": scans.sessions[row] if scans.sessions else "",
        **{name: scans.covariates[name].iloc[row] for name in columns},
        "scanner": scored.batch.scanner,
    }
    return render(
        "person.html",
        subject=subject,
        facts=[f"{k} {v if isinstance(v, str) else f'{v:g}'}" for k, v in facts.items() if v != ""],
        columns=columns,
        noun="features" if scorer.names else "voxels",
        count=count,
        low=np.sum(z < -LIMIT),
        high=np.sum(z > LIMIT),
        rare=np.sum(np.abs(z) > -ndtri(0.025 / max(int(count), 1))),
        warnings=[
            f"The norm's people have {name} {low:.3g} to {high:.3g}, so it is extrapolated here."
            for name, (rows, low, high) in beyond_the_norm(scorer).items()
            if rows[row]
        ],
        drawings=drawings,
        since=since,
        lines=_lines(scorer.headers, scored),
        calibration=calibration_note(scorer, scored.batch.scanner),
    )


def _drawing(scorer: Scorer, z: Array) -> Drawing:
    file = scorer.file
    if not (geometry := file.space.layout.geometry):
        return draw_regions(dict(zip(scorer.names, z, strict=True)), file.study, "z", LIMIT, AXIS)
    mean = as_image(scorer, file.fitted.norm.mean)
    return draw_map(as_image(scorer, z), geometry, file.study, "z", LIMIT, mean, AXIS)


def _lines(names: list[str], scored: ScoredBatch) -> list[_Line]:
    """Every feature beyond the limits, in level or in change, and at least a few."""
    if not names:
        return []
    z, change, x = scored.z[-1], scored.change[-1], scored.batch.x[-1]
    lower, upper = (scored.predictive.centile(share)[-1] for share in (0.025, 0.975))
    size = np.fmax(np.abs(z), np.abs(change))
    order = np.argsort(-size)[: np.clip(np.sum(size > LIMIT), FEWEST_LINES, MOST_LINES)]
    lines = []
    for i in sorted(order[~np.isnan(z[order])], key=lambda i: -abs(z[i])):
        places, centile = max(2 - int(np.ceil(np.log10(upper[i] - lower[i]))), 0), 100 * ndtr(z[i])
        lines.append(
            _Line(
                feature=names[i],
                value=f"{x[i]:,.{places}f}",
                usual=f"{lower[i]:,.{places}f} to {upper[i]:,.{places}f}",
                centile="< 0.1"
                if centile < 0.1
                else "> 99.9"
                if centile > 99.9
                else f"{centile:.1f}",
                z=_signed(z[i]),
                change=_signed(change[i]),
                place=f"{np.clip(z[i], -AXIS, AXIS) / AXIS / 2 + 0.5:.1%}",
            )
        )
    return lines


def _signed(z: float) -> str:
    return "" if np.isnan(z) else f"{z:+.1f}".replace("-", "−")
