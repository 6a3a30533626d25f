"""A site's part in a normative study, and `predict` with its model: score everyone here."""

from pathlib import Path

import numpy as np
import pandas as pd

from multibrain_client.analyses.normative.outputs import ScoreFiles, SiteScores, scan_names
from multibrain_client.analyses.normative.person import person_page
from multibrain_client.analyses.normative.scoring import Scorer
from multibrain_client.data.columns import check_units
from multibrain_client.data.observations import in_reference, of_any_diagnosis
from multibrain_client.pages import MOST_LINES, render
from multibrain_client.prediction.places import PredictionFiles
from multibrain_client.preparation.scaled import ScaledState
from multibrain_client.reading import read_site
from multibrain_core.analyses.normative import FittedNorm, NormativeFile
from multibrain_core.errors import InputError
from multibrain_core.system.files import folder_name, write_whole

MOST_PAGES = 25
"""Each takes up to a second to draw."""


def take(step: FittedNorm, state: ScaledState, folder: Path) -> None:
    """Write the site's scores, its report, and the model as calibrated here."""
    plan, members, records = state.placement.plan, state.placement.members, state.records
    sources = tuple(plan.sites(plan.everyone))
    file = NormativeFile(study=state.study, space=state.space, sources=sources, fitted=step)
    scorer = Scorer.of(file, records)
    contributed = frozenset(members.subjects if records.site in sources else ())
    fitted_on = scorer.scans.among(contributed) & in_reference(scorer.scans, state.study.concealed)
    scorer = scorer.calibrated(fitted_on)
    names = "deviations.csv", "centiles.csv", "changes.csv", "deviations"
    scores = SiteScores.written(scorer, ScoreFiles._make(map(folder.joinpath, names)))
    scorer.file.save(folder / "models" / "normative.npz")
    rows, scans = scores.furthest_first()[:MOST_LINES], scorer.scorable.sum()
    lines = zip(
        scan_names(scorer, rows), scores.calibrates[rows], *scores.outside[rows].T, strict=True
    )
    notes = [*records.notes, *scores.notes()]
    page = render("deviations.html", site=records.site, notes=notes, lines=[*lines], scans=scans)
    write_whole(folder / "report.html", page.encode())


def predict_folder(
    model: Path, folder: Path, out: Path, save_adapted: Path | None, most_pages: int = MOST_PAGES
) -> list[str]:
    """Write z scores to `out`, and beside it centiles, changes and the people's pages."""
    file = NormativeFile.load(model)
    file = file.replace(study=of_any_diagnosis(file.study))
    records = read_site(folder, file.study, everyone=True)
    check_units(records, file.study, file.space.layout)
    files = PredictionFiles.claim(file.study, model, folder, out, save_adapted)
    scorer = Scorer.of(file, records).calibrated()
    if not scorer.scorable.any():
        raise records.fault(next(iter(scorer.terms[0])), "nobody has every term; add the values.")
    if save_adapted and not (scorer.file.calibration and scorer.file.calibration.scanners):
        raise InputError(
            f"{folder} has no reference people to calibrate on; give their "
            f"{' and '.join(file.study.reference_levels) or 'terms'}, or list them under "
            "'reference' in site.toml."
        )
    with files.staging(scorer.file) as table:
        beside = (f"{out.stem}-{name}" for name in ("centiles.csv", "changes.csv", "maps"))
        scores = SiteScores.written(scorer, ScoreFiles(table, *map(table.with_name, beside)))
        rows, pages = scores.furthest_first(), table.with_name(f"{out.stem}-pages")
        others = pd.unique(scorer.scans.target.index[rows[~scores.calibrates[rows]]])
        for subject in others[:most_pages]:
            page = person_page(scorer, subject)
            write_whole(pages / f"{folder_name(subject)}.html", page.encode())
    said = [*records.notes, *_source(model, file, scorer), *scores.notes()]
    said.append(f"Wrote the z scores of {len(rows)} scan{'' if len(rows) == 1 else 's'} to {out}.")
    if len(others) > most_pages > 0:
        said.append(
            f"{out.with_name(pages.name)} has pages for the {most_pages} who deviate most. For "
            "another's, predict a table of that person alone with the calibrated model."
        )
    elif len(others) and most_pages:
        said.append(f"{out.with_name(pages.name)} has a page for each person not calibrated on.")
    return said


def one_table(model: Path, data: Path, out: Path) -> tuple[Path, list[str]]:
    """The z scores, without the people's pages."""
    return out / "z.csv", predict_folder(model, data, out / "z.csv", None, most_pages=0)


OFFLINE = {"predict": predict_folder}


def _source(model: Path, file: NormativeFile, scorer: Scorer) -> list[str]:
    """Whose calibration is used, if the model brought one."""
    saved = file.calibration
    if saved and np.isin(scorer.scans.scanner, list(saved.scanners)).any():
        return [f"Used the calibration at {saved.site!r} that is saved in {model.name}."]
    return []
