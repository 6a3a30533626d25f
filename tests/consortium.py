"""Sites that keep their ledgers from one study to the next, and their operators."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import age_study, make_sites

from benchmarks.recording import record
from multibrain_client.answering.app import client_app
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.planning.rehearsal import rehearse
from multibrain_simulations.grid import LocalGrid

AGE = age_study(methods="mean")


@dataclass
class Consortium:
    folder: Path
    tables: dict[str, pd.DataFrame]
    sites: list = field(default_factory=list)

    def record(self, study=AGE):
        """Run a study with no dry run before it. If a site refuses, its error is raised."""
        self.sites = make_sites(study, self.tables, self.folder)
        recording = record(study, self.sites)
        if isinstance(recording.outcome, Exception):
            raise next((site.failure for site in self.sites if site.failure), recording.outcome)
        return recording

    def run(self, study=AGE):
        return self.record(study).outcome.results

    def dry_run(self, study=AGE):
        self.sites = make_sites(study, self.tables, self.folder)
        grid = LocalGrid(map(client_app, self.sites))
        return rehearse(
            FlowerLink(grid, sites=dict(zip(grid.get_node_ids(), self.tables, strict=True))), study
        )

    def accept(self, only=None):
        """Every operator who is asked accepts. Returns what each was shown."""
        asked = {site.name: Ledger(site.state).awaiting() for site in self.sites}
        asked = {name: each for name, each in asked.items() if only is None or name in only}
        for name in filter(asked.get, asked):
            self.ledger(name).accept(asked[name])
        return {name: exposures for name, exposures in asked.items() if exposures}

    def ledger(self, name):
        return Ledger(next(site.state for site in self.sites if site.name == name))


def raw_products(recording, matrices=None):
    """Cross-products of the columns, the target and 1 in their own units, of all or some groups."""
    space = recording.space
    totals = [each.total for each in matrices or recording.of(SecondMoments)]
    people, sums, products = (sum(fields) for fields in zip(*totals, strict=True))
    kept = len(space.centre) + 1
    standard = np.block([[products[:kept, :kept], sums[:kept, None]], [sums[:kept], people]])
    restore = np.diag([*space.scale, space.target.scale, 1])
    restore[-1, :-1] = *space.centre, space.target.centre
    return restore.T @ standard @ restore


def features_of(table, row):
    return table.filter(like="_thickness").loc[row].to_numpy(float)
