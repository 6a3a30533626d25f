"""Search all that the coordinator receives. Each search is shown to find a leak that is let in."""

import re
import sys
from dataclasses import dataclass, replace
from itertools import product
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error
from helpers import age_study, diagnosis_study
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.privacy import guessing, recovery
from benchmarks.privacy.observed import Observed
from benchmarks.recording import Recording, record
from multibrain_client.answering import release as answering
from multibrain_client.answering.site import Site
from multibrain_core.errors import InputError
from multibrain_core.federation.roster import Roster
from multibrain_core.federation.sources import Sources
from multibrain_core.methods.baselines import mean, pooled
from multibrain_core.methods.site_models import SiteModels
from multibrain_core.privacy.policy import OPEN, PEOPLE_PER_DIMENSION, Policy
from multibrain_core.statistics.base import Reach
from multibrain_core.statistics.sums.moments import SecondMoments, SiteSums
from multibrain_core.study.method_specs import METHODS
from multibrain_core.study.schema import DEFAULT_METHODS, METHOD_NAMES
from multibrain_server.planning import count_checks
from multibrain_simulations import grid
from multibrain_simulations.cohort import generate

SOURCES = {"a": 45, "b": 42, "c": 42, "d": 39, "e": 39, "f": 36}
FILE = "ward_seven_export.csv"
STUDIES = {"regression": age_study, "classification": diagnosis_study}
METHOD_SETS = {
    "default": DEFAULT_METHODS,
    "others": [method for method in METHOD_NAMES if method not in DEFAULT_METHODS],
}
"""Methods share a study, so that their totals are also set against each other."""
ALIKE = 0.99


def cohort():
    """Small sources with enough features to be reduced, an unlabelled site, and a tiny one."""
    tables = generate(SOURCES | {"target": 30, "tiny": 6}, regions=30).tables
    for site, table in tables.items():
        table["subject"] = [f"Person{site}Q{number:03}" for number in range(len(table))]
    tables["target"] = tables["target"].drop(columns=["age", "diagnosis"])
    return tables


@dataclass
class Seen:
    recording: Recording
    tables: dict[str, pd.DataFrame]

    def texts(self):
        """The subject IDs, file names and folder names in what was received."""
        subjects = pd.concat(self.tables.values()).subject
        received = self.recording.received.lower()
        return [s for s in (*subjects, FILE[:-4], "hospital") if s.lower().encode() in received]

    def rows(self):
        """Subjects whose row is, but for a factor, a run of numbers or a difference of vectors."""
        people, space = pd.concat(self.tables.values()), self.recording.space
        runs = [field.ravel(order) for field in self._fields() for order in "CF"]
        for exchange in self.recording.exchanges:
            numbers = re.findall(r"-?\d+\.\d+", exchange.reply.encode()[0])
            runs.append(np.array(numbers, dtype=float))
        found = np.zeros(len(people), dtype=bool)
        for rows in self._views(people):
            width = rows.shape[1]
            guesses = [sliding_window_view(run, width) for run in runs if len(run) >= width]
            if width == len(space.layout.features):
                guesses += [(each - space.centre[:width]) / space.scale[:width] for each in guesses]
            vectors = np.vstack(list(self._vectors(width)))
            guesses += [vectors[:index] - vector for index, vector in enumerate(vectors)]
            found |= np.abs(unit(np.vstack(guesses)) @ unit(rows).T).max(axis=0) > ALIKE
        return people.subject[found].tolist()

    def second_moments(self):
        """Sites whose X'X is a linear combination of recorded matrices and of means' squares."""
        found = set()
        for view in range(2):
            rows = {site: self._views(table)[view] for site, table in self.tables.items()}
            width = rows["a"].shape[1]
            square = [f for f in self._fields() if f.ndim > 1 and min(f.shape[-2:]) >= width]
            known = [field[..., :width, :width].reshape(-1, width**2) for field in square]
            known += [np.outer(x.mean(axis=0), x.mean(axis=0)).ravel() for x in rows.values()]
            span = unit(np.vstack(known)).T
            for site, x in rows.items():
                own = unit((x.T @ x).ravel())
                if np.linalg.norm(own - span @ np.linalg.lstsq(span, own)[0]) < 1e-6:
                    found.add(site)
        return found

    def _fields(self):
        return [field for release in self.recording.releases for field in release.total]

    def _vectors(self, width):
        for field in self._fields():
            for lines in (np.atleast_2d(field), np.atleast_2d(field).T):
                if lines.shape[-1] >= width:
                    yield lines[..., :width].reshape(-1, width)

    def _views(self, people):
        """Standardised features, and the components that they were reduced to."""
        space, width = self.recording.space, len(self.recording.space.layout.features)
        features = people[list(space.layout.features)].to_numpy()
        standard = (features - space.centre[:width]) / space.scale[:width]
        return standard, standard if space.basis is None else standard @ space.basis


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


@pytest.fixture(scope="module")
def watch(tmp_path_factory):
    """Record a study of sites that read their own folders."""

    def site(name, table, policy):
        folder = tmp_path_factory.mktemp("hospital")
        table.to_csv(folder / FILE, index=False)
        real = Site.in_folder(folder, name, folder / ".state", tmp_path_factory.mktemp("output"))
        return replace(real, read=lambda s: replace(real.read(s), policy=policy or Policy()))

    def watch(study, tables=None, policy=None):
        tables = tables or cohort()
        return Seen(record(study, [site(*item, policy) for item in tables.items()]), tables)

    return watch


@pytest.fixture(scope="module", params=list(product(METHOD_SETS, STUDIES)), ids="-".join)
def guarded(request, watch):
    which, kind = request.param
    methods = [method for method in METHOD_SETS[which] if METHODS[method].only in (None, kind)]
    validation = {"labels": 10 * any(METHODS[method].needs_labels for method in methods)}
    seen = watch(STUDIES[kind](methods=methods, covariates=["sex"], validation=validation))
    assert set(methods) <= set(seen.recording.outcome.models)
    return seen


@pytest.mark.slow
def test_no_subject_id_or_file_name_leaves(guarded):
    assert guarded.texts() == []


@pytest.mark.slow
def test_no_subject_row_leaves(guarded):
    assert guarded.rows() == []


def test_no_small_sites_second_moments_follow(guarded):
    assert max(SOURCES.values()) < PEOPLE_PER_DIMENSION * guarded.recording.space.dimensions
    assert guarded.second_moments() == set()


@pytest.mark.slow
def test_ids_and_file_names_would_be_found(watch, monkeypatch):
    describe = answering.describe

    def careless(members):
        notes = {"first": str(members.subjects[:1]), "files": str(members.records.files)}
        return (own := describe(members)) and own.replace(processing=notes)

    monkeypatch.setattr(answering, "describe", careless)
    assert {"PersonaQ000", FILE[:-4]} <= set(watch(age_study(methods=["mean"])).texts())


@pytest.mark.slow
def test_a_row_sent_as_a_mean_would_be_found(watch, monkeypatch):
    compute = SiteSums.compute
    monkeypatch.setattr(SiteSums, "compute", lambda self, s: compute(self, s.only(np.arange(1))))
    monkeypatch.setattr("multibrain_core.statistics.sums.moments.about_a_few", nothing_withheld)
    found = watch(age_study(methods=["site-models"])).rows()
    assert set(found) == {f"Person{site}Q000" for site in SOURCES}


def nothing_withheld(sample):
    return np.zeros(sample.x.shape[1] + sample.target.width, dtype=bool)


@pytest.mark.slow
def test_a_lone_patient_beside_a_site_of_patients_is_guarded(watch, monkeypatch):
    """The group's sum over patients, less that site's sum, would be the patient's row."""
    tables = generate(dict(zip("abcdef", [75, 70, 70, 65, 65, 60], strict=True))).tables
    tables["a"]["diagnosis"] = "patient"
    tables["d"]["diagnosis"] = ["patient"] + ["control"] * 64
    study = diagnosis_study(methods=["site-models"])
    assert watch(study, tables).rows() == []

    monkeypatch.setattr(count_checks, "_check_classes", lambda *_: None)
    assert watch(study, tables).rows() == ["d-0000"]


@pytest.mark.slow
def test_a_mislabelled_person_among_separate_classes_is_guarded(watch, monkeypatch):
    """A logistic model errs on that person alone, so its gradient would be their row."""
    tables = generate([80] * 3).tables
    for table in tables.values():
        table.loc[table.diagnosis == "patient", table.columns[4:8]] -= 1.5
    odd = tables["site00"].diagnosis.eq("control").idxmax()
    tables["site00"].loc[odd, "diagnosis"] = "patient"
    assert watch(diagnosis_study(methods=["pooled", "selector", "combat"]), tables).rows() == []

    async def everyone(sources, gradient):
        return sources.people

    monkeypatch.setattr(Sources, "effective_n", everyone)
    monkeypatch.setattr(
        "multibrain_core.statistics.gradients.logistic.round_gradient", lambda exact, _: exact
    )
    # The coordinator now lies about the weights, and each site's own bound must hold alone.
    assert watch(diagnosis_study(methods=["pooled"]), tables).rows() == []

    monkeypatch.setattr("multibrain_core.statistics.gradients.logistic.MOST_WEIGHT", 1e100)
    assert (
        tables["site00"].subject[odd] in watch(diagnosis_study(methods=["pooled"]), tables).rows()
    )


@pytest.mark.parametrize(
    "policy", [Policy(secure_aggregation=False), OPEN], ids=["no masks", "open"]
)
@pytest.mark.slow
def test_second_moments_would_be_found_without_masks_or_groups(watch, policy):
    assert watch(age_study(methods=["mean"]), policy=policy).second_moments() >= set(SOURCES)


@pytest.mark.slow
def test_second_moments_would_be_found_as_a_difference(watch, monkeypatch):
    async def prying(sources):
        own = [Roster(groups=(p.group,), site="a") for p in sources.parts if p.site == "a"]
        await sources.ask(SecondMoments(), own)
        return await mean.fit(sources)

    monkeypatch.setattr(pooled, "METHOD", replace(pooled.METHOD, fit=prying))
    study = age_study(methods=["pooled"])
    assert watch(study).second_moments() == set()

    monkeypatch.setattr(SecondMoments, "reach", Reach.SITE)
    monkeypatch.setattr("multibrain_client.disclosure.rank.PEOPLE_PER_DIMENSION", 1)
    seen = watch(study)
    plan = seen.recording.plan
    own_group = plan.sites(Roster(groups=(plan.parts_of("a")[0].group,)))
    assert len(own_group) == 2
    assert seen.second_moments() == set(own_group)


@pytest.fixture
def talkative_errors(monkeypatch):
    """Like Flower's SuperNode, pass on the text of any exception that escapes a ClientApp."""
    monkeypatch.setattr(grid, "Error", lambda code, _: Error(code, str(sys.exception())))


def fail_in(monkeypatch, owner, name, kind):
    failing = Mock(side_effect=kind(f"PersonaQ000 in {FILE}"))
    monkeypatch.setattr(owner, name, failing)
    return failing


@pytest.mark.usefixtures("talkative_errors")
@pytest.mark.parametrize(
    ("owner", "name", "kind"),
    [
        (answering, "describe", InputError),
        (answering, "describe", OSError),
        (SecondMoments, "compute", ValueError),
        (SecondMoments, "compute", RuntimeError),
        (SiteModels, "adapt", ValueError),
    ],
)
@pytest.mark.slow
def test_an_exceptions_text_stays_at_the_site(watch, monkeypatch, owner, name, kind):
    failing = fail_in(monkeypatch, owner, name, kind)
    assert watch(age_study(methods=["site-models"])).texts() == []
    assert failing.called


@pytest.mark.usefixtures("talkative_errors")
def test_an_exceptions_text_would_be_found(watch, monkeypatch):
    fail_in(monkeypatch, answering, "describe", OSError)
    monkeypatch.setattr(Site, "answer", Site._answer)
    assert watch(age_study(methods=["mean"])).texts() == ["PersonaQ000", FILE[:-4]]


def test_rows_are_fitted_to_weighted_matrices_but_not_to_a_few_gradients():
    rng = np.random.default_rng(0)
    group = recovery.Group(rng.standard_normal((36, 12)), np.arange(36.0) % 2, dimensions=12)
    assert np.median(group.from_weighted_matrices(20, iterations=50).found.features) > 0.99
    assert np.median(group.from_gradients(4, False, iterations=20).found.features) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES.values())
def test_a_default_study_gives_no_row_to_the_benchmarks_fit(study):
    observed = Observed.of(study(), generate([80, 90, 50, 50], regions=22).tables)
    found, _ = recovery.from_study(observed, iterations=15)
    assert max(found.features.max(), found.predictors.max()) < recovery.RECOVERED


@pytest.mark.slow
def test_the_benchmark_guesses_members_of_sites_that_stand_alone():
    members, outsiders = guessing.withhold(generate([40] * 6, regions=40).tables, 0.25, seed=0)
    study = diagnosis_study(methods=["site-models"])
    default, alone = (
        guessing.guess(Observed.of(study, members, policy), outsiders)["group matrices"]
        for policy in (None, OPEN)
    )
    assert alone.membership == alone.members == 1
    assert default.membership < 0.9
