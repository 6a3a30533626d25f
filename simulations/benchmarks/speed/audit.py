"""What the ledger's audit costs one site that has taken part in other studies."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.measuring import Cost
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.history.auditor import Auditor
from multibrain_client.disclosure.history.entries import Opened
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.secret import Secret
from multibrain_client.reading import read_frame
from multibrain_core.federation.arrangement import Arrangement
from multibrain_core.federation.roster import Part
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import generate

PEOPLE, STUDIES = 2_000, 4


def cost(people: int) -> Cost:
    """The last study's audit. Each study has another target, more people and new IDs."""
    with TemporaryDirectory() as folder:
        return Cost(used := _seconds(people, STUDIES, Ledger(Path(folder))), used, 0)


def _seconds(people: int, studies: int, ledger: Ledger) -> float:
    everyone = generate({"site": people}, regions=68).tables["site"]
    for number in range(studies):
        table = everyone[: people - (studies - 1 - number) * people // 50].copy()
        table["subject"] = f"v{number}-" + table.subject
        table[f"score{number}"] = np.random.default_rng(number).normal(size=len(table))
        study = Study(
            target=f"score{number}",
            features=("*_thickness",),
            covariates=("age", "sex"),
            release="exact",
        )
        members = ContributingSet.of(study, read_frame(table, study, "site"))
        parts = Part(site="site", group=0, people=len(members)), Part(site="b", group=1, people=999)
        now = Arrangement(study=study_name(study), serial=number, parts=parts, columns=70)
        start = time.process_time()
        auditor = Auditor(members, Secret(b"benchmark"), ledger)
        auditor.exposed()
        auditor.remember_census()
        ledger.append(Opened(study=study, people=len(members), labelled=True))
        auditor.exposed(now)
        auditor.remember(now, ())
    return time.process_time() - start
