"""The gate is closed by default: a statistic gets only what it declares, and gives no more."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pytest
from helpers import age_study, diagnosis_study, make_sites, run
from imaging import Imaged, image_study, run_folders
from site_driver import prepare

from benchmarks.recording import record
from benchmarks.samples import sample_of
from multibrain_client.disclosure.gate import Gate
from multibrain_client.disclosure.history.entries import Opened
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.rank import Spending
from multibrain_client.review.logbook import narrate
from multibrain_core.data.sample import Reads
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy import fixed_point
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal, RefusedError
from multibrain_core.statistics.base import Reach, Statistic
from multibrain_core.statistics.catalogue import STATISTICS
from multibrain_core.statistics.releases import (
    Counts,
    Draws,
    Matrix,
    PerColumn,
    Scalars,
    Sizes,
    Vectors,
)
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import generate


class Products(NamedTuple):
    products: np.ndarray


class Silent(Statistic[Products]):
    """X'X, from a statistic that the study needs and that does not say what it reads."""

    kind: Literal["new"] = "new"
    total = Products
    reach = Reach.GROUP

    declared: dict

    @classmethod
    def serves(cls, study):
        return True

    def releases(self, sizes):
        return self.declared

    def compute(self, sample):
        return Products(sample.x.T @ sample.x)


class Declaring(Silent):
    reads = Reads.FEATURES | Reads.COVARIATES


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    tables = generate([40, 40, 40], regions=8).tables
    return prepare(age_study(), tables, tmp_path_factory.mktemp("sites"))


@pytest.fixture
def through(prepared):
    """Take statistics through one gate, for a site group of 40 people."""
    gate = Gate("site00", age_study(), Policy(), Spending())

    def release(statistic, predictors=8, covariates=0):
        x = np.random.default_rng(0).normal(size=(40, predictors))
        sample = sample_of("site00", prepared.space.target, x, 70 + x[:, 0], covariates=covariates)
        sizes = Sizes(predictors, predictors, covariates, outcomes=2)
        roster = Roster(groups=(prepared.plan.parts_of("site00")[0].group,))
        gate.admit(statistic, roster, prepared.plan, sample, sizes)
        return gate.compute(statistic, sample, sizes, None)

    return release


def refusal(through, *arguments):
    with pytest.raises(RefusedError) as refused:
        through(*arguments)
    return refused.value.code


def test_a_statistic_that_declares_nothing_is_refused(through):
    assert refusal(through, Silent(declared={"products": Matrix(8)})) is Refusal.UNDECLARED
    assert refusal(through, Declaring(declared={})) is Refusal.UNDECLARED


@pytest.mark.parametrize("less", [Matrix(7), Vectors(2), PerColumn(2), Scalars(8), Counts(64)])
def test_a_result_that_is_more_than_was_declared_is_refused(less, through):
    assert refusal(through, Declaring(declared={"products": less})) is Refusal.UNDECLARED


@pytest.mark.parametrize("kind", [Matrix(30), Draws(30), Vectors(30), PerColumn(30), Scalars(900)])
def test_a_new_matrix_is_refused_where_the_second_moments_are(kind, through):
    assert refusal(through, SecondMoments(), 30) is Refusal.RANK
    assert refusal(through, Declaring(declared={"products": kind}), 30) is Refusal.RANK


def test_a_study_has_one_matrix_of_its_predictors(through):
    assert np.isfinite(through(Declaring(declared={"products": Matrix(8)})).products).all()
    assert refusal(through, SecondMoments()) is Refusal.RANK


def test_a_column_that_was_not_declared_is_hidden(through):
    class OfFeatures(Silent):
        reads = Reads.FEATURES

    products = through(OfFeatures(declared={"products": Matrix(8)}), 8, 2).products
    assert np.isfinite(products.diagonal()).tolist() == [True] * 6 + [False] * 2


@pytest.mark.slow
def test_every_statistic_keeps_its_declaration(tmp_path, monkeypatch):
    """Each passes the gate in some study, and gives there what it would with nothing hidden."""
    compute, seen = Gate.compute, set()

    def compared(gate, statistic, own, sizes, by, layer):
        result = compute(gate, statistic, own, sizes, by, layer)
        if type(statistic) not in seen and (layer is None or statistic.layers == 1):
            seen.add(type(statistic))
            plain = statistic.compute(by.apply(own) if by else own)
            for field, expected in zip(result, plain, strict=True):
                np.testing.assert_allclose(field, expected, equal_nan=False)
        return result

    monkeypatch.setattr(Gate, "compute", compared)
    tables = generate([120] * 3, regions=6).tables
    everything = {"methods": "all", "covariates": ["sex"], "validation": {"labels": 10}}
    run(age_study(**everything), tables, tmp_path)
    run(diagnosis_study(**everything, adjust_for=["age"]), tables, tmp_path)
    run(diagnosis_study(**everything, own_features=True), tables, tmp_path)
    run(age_study(analysis="brain-age", reference={"diagnosis": "control"}), tables, tmp_path)
    for regions in (40, 100):
        run(age_study(methods="mean"), generate([45] * 6, regions=regions).tables, tmp_path)
    run_folders(image_study(methods=["combat"]), images := Imaged.of().write(tmp_path / "data"))
    run_folders(Study(analysis="normative", features="images", terms=["age"]), images)
    tested = {"analysis": "association", "terms": ["age"], "test": ["age"]}
    for model in ("mixed", "meta"):
        run_folders(Study(**tested, features="images", model=model), images)
    tables["site00"].loc[:9, "region000_thickness"] = np.nan
    run(Study(**tested, features="*_thickness", model="mixed"), tables, tmp_path)
    protected = {each for each in STATISTICS if ".protected." in each.__module__}
    assert seen == set(STATISTICS) - protected  # test_protection.py has those


@pytest.mark.slow
@pytest.mark.parametrize("study", [age_study, diagnosis_study])
def test_counts_and_flags_outlast_noise_on_every_total(study, tmp_path, monkeypatch):
    tables, study = generate([40] * 6, regions=4).tables, study(methods=["pooled", "hierarchical"])
    exact = run(study, tables, tmp_path).results
    total, rng = fixed_point.total, np.random.default_rng(0)
    monkeypatch.setattr(
        fixed_point, "total", lambda terms: total(terms) + rng.normal(0, 1e-6, terms[0].shape[1])
    )
    noisy = run(study, tables, tmp_path).results
    for name, scores in exact.methods.items():
        assert noisy.methods[name].people == scores.people
        assert noisy.methods[name].loss == pytest.approx(scores.loss, rel=1e-3)


def test_the_census_passes_the_gate_and_the_ledger_holds_all_of_it(tmp_path):
    study = diagnosis_study(methods="mean", covariates=["sex"])
    sites = make_sites(study, generate([60] * 3, regions=3).tables, tmp_path)
    records = replace(sites[0].read(study), processing={"freesurfer": "7.4"})
    sites[0].read = lambda study: records
    census = record(study, sites).censuses[0]
    entries = Ledger(sites[0].state).entries()
    assert [entry.census for entry in entries if isinstance(entry, Opened)] == [census]
    log, own = " ".join(narrate(entries)), census.contribution
    for told in (
        "{}, {}".format(*own.classes),
        "'sex': 'f', 'm'",
        "'freesurfer': '7.4'",
        "no label",
    ):
        assert told in log

    gate = Gate(census.site, study, census.policy, Spending())
    for careless in {"classes": (58, 2)}, {"left_out": {"no label": 1}}, {"sizes": {"age": 71.3}}:
        with pytest.raises(RefusedError):
            gate.check_census(census.replace(contribution=own.replace(**careless)))
