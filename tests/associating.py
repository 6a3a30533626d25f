from typing import NamedTuple

import pandas as pd
from helpers import run

from multibrain_core.study.schema import Study

TERMS = ["diagnosis", "age", "sex"]


def association_study(**settings):
    usual = {
        "analysis": "association",
        "features": ["*_thickness"],
        "terms": TERMS,
        "test": ["diagnosis"],
        "release": "exact",
        "levels": {"diagnosis": ["control", "patient"]},
    }
    return Study(**usual | settings)


class Associated(NamedTuple):
    results: object
    table: pd.DataFrame

    def of(self, term="diagnosis[patient]", model="fixed"):
        return self.table[(self.table.term == term) & (self.table.model == model)].set_index(
            "feature"
        )


def associate(tables, folder, policy=None, **settings):
    results = run(association_study(**settings), tables, folder, policy).results
    return Associated(results, pd.DataFrame(map(dict, results.associations)))


def pooled(tables):
    """All sites' rows, with the baselines first."""
    frame = pd.concat(
        [table.assign(site=site) for site, table in tables.items()], ignore_index=True
    )
    others = sorted(set(frame.diagnosis.dropna()) - {"control"})
    return frame.assign(diagnosis=pd.Categorical(frame.diagnosis, ["control", *others]))
