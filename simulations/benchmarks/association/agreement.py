"""Each model beside statsmodels on the pooled rows: the largest differences over the features."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from benchmarks.association import associate, study_of
from benchmarks.studies import public, row
from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.column_names import canonical_column
from multibrain_core.values import Array

Peer = Callable[[pd.DataFrame], tuple[float, float]]
PLAIN = "x ~ patient + age + sex"


def natural_spline(x: "pd.Series[float]", knots: Array) -> Array:
    """The truncated power basis, which shares no code with the study's."""
    cubes = (x.to_numpy()[:, None] - knots).clip(0) ** 3
    steps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([x, steps[:, :-1] - steps[:, -1:]])


def mixed(groups: str, formula: str = PLAIN, term: str = "patient") -> Peer:
    """MixedLM's estimate, and the standard error of generalised least squares at its variances."""

    def fit(frame: pd.DataFrame) -> tuple[float, float]:
        found = smf.mixedlm(formula, frame, groups=groups).fit(method="powell", ftol=1e-14)
        design, labels = found.model.exog, frame[groups].to_numpy()
        covariance = found.scale * np.eye(len(frame))
        covariance += found.cov_re.iloc[0, 0] * (labels[:, None] == labels)
        errors = np.sqrt(np.diag(np.linalg.inv(design.T @ np.linalg.solve(covariance, design))))
        return found.params[term], errors[found.model.exog_names.index(term)]

    return fit


def meta(frame: pd.DataFrame) -> tuple[float, float]:
    """DerSimonian and Laird's, where statsmodels leaves a negative τ² for its caller to cut off."""
    fits = [smf.ols(PLAIN, own).fit() for _, own in frame.groupby("site")]
    estimates, errors = np.array([(fit.params["patient"], fit.bse["patient"]) for fit in fits]).T
    found = combine_effects(estimates, errors**2, method_re="dl")
    if found.tau2 > 0:
        return found.mean_effect_re, found.sd_eff_w_re
    return found.mean_effect_fe, found.sd_eff_w_fe


def compare(name: str, ours: pd.DataFrame, frame: pd.DataFrame, peer: Peer) -> None:
    """Print the largest differences, in the features' units and in standard errors."""
    frame = (
        frame.rename(columns=canonical_column)
        .copy()
        .assign(patient=1.0 * (frame.diagnosis != "control"))
    )
    columns = frame[["subject", "site", "age", "sex", "patient"]]
    # A thickness of 0 is a missing one.
    theirs = np.array([peer(columns.assign(x=frame[f]).query("x > 0")) for f in ours.feature])
    gaps = np.abs(ours[["estimate", "se"]].to_numpy() - theirs)
    row(
        name,
        len(ours),
        *(f"{gap:.0e}" for gap in (*gaps.max(axis=0), (gaps / theirs[:, 1:]).max())),
    )


def main() -> None:
    """Print the table."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    row("Model", "Features", "Estimate", "Standard error", "Either, in standard errors")
    tables = public("abide")
    frame = pd.concat(table.assign(site=site) for site, table in tables.items()).reset_index()
    terms = ["diagnosis", "spline(age)", "sex", "diagnosis:sex"]
    ours, results = associate(study_of("autism", terms=terms), tables)
    knots = np.array(results.knots["age"])

    def fixed(rows: pd.DataFrame) -> tuple[float, float]:
        spline = pd.DataFrame(natural_spline(rows.age, knots), rows.index, ["a", "b", "c"])
        fit = smf.ols("x ~ patient * sex + a + b + c + site", rows.join(spline)).fit()
        return fit.params["patient"], fit.bse["patient"]

    def with_and_without_gaps(name: str, ours: pd.DataFrame, peer: Peer) -> None:
        compare(name, ours[ours.people == len(frame)], frame, peer)
        compare(f"{name}, filled gaps", ours[ours.people < len(frame)], frame, peer)

    with_and_without_gaps(f"fixed, {results.rounds} rounds", ours, fixed)
    ours, _ = associate(study_of("autism", terms=terms), tables, OPEN)
    compare("fixed, open policy", ours, frame, fixed)
    ours, results = associate(study_of("autism", model=["mixed", "meta"]), tables)
    with_and_without_gaps(
        f"mixed, {results.rounds} rounds", ours[ours.model == "mixed"], mixed("site")
    )
    sites = results.findings[0].sites
    compare(
        f"meta, {len(sites)} sites", ours[ours.model == "meta"], frame[frame.site.isin(sites)], meta
    )

    frame = pd.read_csv(Path(os.environ["MULTIBRAIN_DATA"]) / "oasis2_visits.csv")
    study = study_of("", terms=["age", "sex"], test="age", levels={}, model="mixed", visit="all")
    for name, policy in {"open": OPEN, "default": None}.items():
        ours, _ = associate(study, {"OASIS2": frame.drop(columns="site")}, policy)
        ours = ours[ours.feature.isin(frame.dropna(axis=1).columns.map(canonical_column))]
        compare(
            f"repeated scans, {name} policy",
            ours[::8],
            frame,
            mixed("subject", "x ~ age + sex", "age"),
        )


if __name__ == "__main__":
    main()
