"""Run studies of harmonisation, and neuroCombat on the same rows."""

from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from helpers import run
from neuroCombat import neuroCombat

from multibrain_core.data.design import Design
from multibrain_core.study.schema import Study

LEVELS = {"diagnosis": ["control", "patient"]}


def harmonisation_study(**settings):
    usual = {
        "analysis": "harmonisation",
        "features": ["*_thickness"],
        "terms": ["spline(age)", "sex"],
    }
    return Study(**usual | settings)


def harmonise(tables, folder, policy=None, **settings):
    return run(harmonisation_study(**settings), tables, folder, policy)


def written(done, site):
    return pd.read_csv(done.folder / "sites" / site / "harmonised.csv", dtype={"subject": str})


def notes(done, site):
    return (done.folder / "sites" / site / "notes.txt").read_text()


def features(done, tables):
    """All sites' harmonised features, in the rows of `pd.concat(tables)`."""
    return pd.concat([written(done, site) for site in tables]).filter(like="_thickness").to_numpy()


def design_of(done, people):
    """The columns of spline(age) and sex."""
    file = done.outcome.models["harmonisation"]
    design = Design.of(file.study.parsed_terms, file.space, "", {})
    male = people.sex.isin(["M", 1]).to_numpy(float)
    return design.matrix({"age": people.age.to_numpy(float), "sex": male})


def neurocombat(values, design, site):
    covariates = pd.DataFrame(design).add_prefix("c").assign(site=np.asarray(site))
    with redirect_stdout(None):
        columns = list(covariates.columns[:-1])
        return neuroCombat(values.T, covariates, "site", continuous_cols=columns)["data"].T
