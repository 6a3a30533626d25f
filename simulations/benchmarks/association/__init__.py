"""Studies of association: agreement with other software, error rates, and speed."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.studies import Tables
from multibrain_client.reading import read_frame
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_simulations.simulation import federate, simulated_site


def study_of(patient: str, **settings: Any) -> Study:
    """Patients against controls in regional thickness, given age and sex, with exact release."""
    usual = {
        "analysis": "association",
        "features": ["*_thickness"],
        "terms": ["diagnosis", "age", "sex"],
        "test": ["diagnosis"],
        "levels": {"diagnosis": ["control", patient]},
        "release": "exact",
    }
    return Study.model_validate(usual | settings)


def associate(
    study: Study, tables: Tables, policy: Policy | None = None
) -> tuple[pd.DataFrame, Any]:
    """A study's table of associations, and its results."""
    records = (read_frame(table, study, site) for site, table in tables.items())
    with TemporaryDirectory() as folder:
        sites = [
            simulated_site(replace(r, policy=policy or r.policy), Path(folder)) for r in records
        ]
        results = federate(study, sites).results
    return pd.DataFrame(map(dict, results.associations)), results
