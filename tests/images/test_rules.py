"""The disclosure rules, for voxels."""

import gc

import numpy as np
import pytest
from flwr.app import Array
from helpers import multibrain
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from imaging import SMALL, Imaged, image_study, run_folders, volume

from benchmarks.recording import record
from multibrain_client.answering.app import client_app
from multibrain_client.disclosure.voxel_screening import Screened
from multibrain_client.preparation import screened_blocks, voxel_stream
from multibrain_core.errors import FitError, MultibrainError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.images.basis_file import read_basis
from multibrain_core.images.blocks import BasisBlock, VoxelBlock, VoxelRange, places
from multibrain_core.images.mask_atlas import Template
from multibrain_core.privacy.identifying_columns import is_flat
from multibrain_core.privacy.machine_words import Words
from multibrain_core.privacy.policy import Policy
from multibrain_core.protocol.messages import NextBlock, Request, Scaled
from multibrain_core.statistics.preparation.voxels import VoxelMoments, VoxelProducts, VoxelSketch
from multibrain_server.exchange.aggregator import Aggregator
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.planning.planner import settle
from multibrain_server.planning.standardise import standardise
from multibrain_simulations.grid import LocalGrid
from multibrain_simulations.simulation import read_sites, simulated_site
from multibrain_simulations.volumes import Brains

WHOLE = VoxelRange(start=0, stop=len(SMALL.inside))
ONES = np.ones(SMALL.inside.sum(), np.float32)
BLOCK = VoxelBlock(voxel_range=WHOLE, kept=SMALL.inside, centre=ONES / 2, scale=ONES)


def sites_of(cohort, study, folder):
    records = read_sites(cohort.write(folder / "data"), study)
    return [simulated_site(each, folder) for each in records]


@pytest.fixture
def begun(tmp_path):
    """A conductor that has come as far as the images, and the roster of everyone."""
    study = image_study()
    grid = LocalGrid(map(client_app, sites_of(Imaged.of(), study, tmp_path)))
    aggregator = Aggregator(FlowerLink(grid), lambda *_: None)
    settled = aggregator.drive(settle(study, aggregator.open(study), aggregator))
    aggregator.tell(Scaled(space=aggregator.drive(standardise(study, settled))[0]))
    return aggregator, settled.plan.everyone


@given(
    arrays(float, (3, 20), elements=st.floats(-99.9, 99.9)),
    st.sampled_from([np.int16, np.int32, np.int64]),
)
@pytest.mark.slow
def test_words_add_up_to_within_their_steps(terms, word):
    words = Words(word, 100, 300)
    total = words.total(list(map(words.encode, terms)))
    np.testing.assert_allclose(total, terms.sum(axis=0), 1e-7, 3 * words.step)


@pytest.mark.parametrize("number", [100, -100, np.nan])
def test_a_word_never_wraps_around_unnoticed(number):
    with pytest.raises(OverflowError):
        Words(np.int32, 100, 300).encode(np.array([0.0, number]))


@pytest.mark.parametrize("people", [10, 11, 21, 40])
def test_screening_a_block_agrees_with_the_rules_for_columns(people):
    rng = np.random.default_rng(people)
    values = 50 + rng.normal(size=(people, 9000)) * (rng.random((people, 9000)) < rng.random(9000))
    values = values.astype(np.float32)
    found = Screened.of(values, Policy(), group_people=people, unit=50)
    exact = values.astype(float)
    squares = (exact - exact.mean(axis=0)) ** 2
    dominated = squares.max(axis=0) > squares.sum(axis=0) / 2
    np.testing.assert_array_equal(found.unsafe, is_flat(values, Policy().a_few(people)) | dominated)
    scatter = found.moments[1] - found.moments[0] ** 2 / people
    np.testing.assert_allclose(scatter, squares.sum(axis=0), rtol=1e-5, atol=1e-6)


def test_screening_finds_constant_and_huge_voxels_under_any_policy():
    values = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)
    values[:, 0], values[:, 1] = 0, 0.1
    values[0, 2:4] = -257, -255
    found = Screened.of(values, Policy(min_subjects=1, open=True), group_people=30, unit=1)
    assert found.unsafe.tolist() == [True, True, True, False, False]


def test_part_of_a_block_is_standardised_as_in_the_whole():
    rng = np.random.default_rng(0)
    kept, values = rng.random(100) < 0.8, rng.normal(size=(3, 100)).astype(np.float32)
    centre, scale = 1 + rng.random((2, kept.sum()), np.float32)
    block = VoxelBlock(
        voxel_range=VoxelRange(start=0, stop=100), kept=kept, centre=centre, scale=scale
    )
    whole = np.zeros_like(values)
    whole[:, places(kept)] = block.standard(values.copy())
    for count in 5, 70:
        part = block.only(rng.choice(kept.sum(), count, replace=False))
        np.testing.assert_array_equal(part.standard(values.copy()), whole[:, places(part.kept)])


@pytest.mark.slow
def test_voxels_about_a_few_people_are_left_out(tmp_path):
    cohort, lone = Imaged.of(), np.flatnonzero(~SMALL.inside)[0]
    for rows in cohort.rows.values():
        rows[:3, lone] = 0.5
    used = volume(
        run_folders(image_study(), cohort.write(tmp_path / "data")).folder / "maps/mask.nii"
    )
    assert not used[lone]
    assert used.sum() > 0.99 * SMALL.inside.sum()


@pytest.mark.slow
def test_one_persons_lesion_leaves_no_hole_in_the_mask(tmp_path, monkeypatch):
    cohort, lesion = Imaged.of(), np.flatnonzero(SMALL.inside)[300:320]
    cohort.rows["site1"][4, lesion] -= 12 * cohort.rows["site1"][:, lesion].std(axis=0)
    data = cohort.write(tmp_path / "data")

    def holes():
        finished = run_folders(image_study(), data)
        assert finished.results.sites["site1"].people == 40
        used = volume(finished.folder / "maps/mask.nii")
        return np.flatnonzero(SMALL.inside & (used == 0)).tolist()

    assert holes() == []
    monkeypatch.setattr(
        screened_blocks, "tamed", lambda wild: (wild.argmin(axis=0), wild.min(axis=0))
    )
    assert holes() == lesion.tolist()


@pytest.mark.slow
def test_one_of_two_sites_cannot_span_the_images_of_the_other(tmp_path, monkeypatch):
    """Less its own, the mixtures that it is sent would hold each of the other's images exactly."""
    cohort, study = Imaged.of(sizes=(130, 20)), image_study(methods=["mean"])

    def spanned(folder):
        recording = record(study, sites_of(cohort, study, tmp_path / folder))
        updates = (u for each in recording.exchanges for u in each.round.updates)
        sent = [u.basis_block for u in updates if isinstance(u, NextBlock)]
        first, second = sent[0], sent[-1]
        images = (rows[:, places(first.block.kept)] for rows in cohort.rows.values())
        standard = [(rows - first.block.centre) / first.block.scale for rows in images]
        known = np.vstack([standard[0], first.directions, second.directions]).T
        unexplained = standard[1].T - known @ np.linalg.lstsq(known, standard[1].T)[0]
        return np.sum(unexplained.std(axis=0) < 0.1 * standard[1].std(axis=1))

    assert spanned("guarded") == 0
    monkeypatch.setattr(Plan, "behind_mixtures", 10**6)
    assert spanned("unguarded") == 20


@pytest.mark.slow
def test_a_sites_share_looks_random_and_only_the_total_is_its_sum(begun):
    aggregator, everyone = begun
    statistic = VoxelMoments(voxel_range=WHOLE, kept=SMALL.inside, unit=1, limit=1000)
    shares = aggregator.send([Request(index=0, statistic=statistic, roster=everyone)])[0]
    again = aggregator.send([Request(index=0, statistic=statistic, roster=everyone)])[0]
    for site, share in shares.items():
        assert np.mean(share.words < 0) == pytest.approx(0.5, abs=0.05)
        assert not np.any(share.words == again[site].words)
    rows = np.vstack(list(Imaged.of().rows.values()))[:, SMALL.inside].astype(float)
    total = statistic.words(len(shares)).total([share.words for share in shares.values()])
    np.testing.assert_allclose(total, [rows.sum(axis=0), np.sum(rows**2, axis=0)], rtol=1e-6)


@pytest.mark.slow
def test_messages_are_freed_without_collecting_garbage(begun):
    """A study sends gigabytes, in too few objects to set off a collection."""
    aggregator, everyone = begun
    gc.collect()
    gc.disable()
    try:
        before = sum(type(each) is Array for each in gc.get_objects())
        aggregator.totals([VoxelSketch(block=BLOCK, size=2, limit=500)], everyone)
        assert sum(type(each) is Array for each in gc.get_objects()) == before
    finally:
        gc.enable()


@pytest.mark.slow
def test_the_gate_holds_for_voxels(begun):
    aggregator, everyone = begun
    sketch = VoxelSketch(block=BLOCK, size=20, limit=500)
    everything = np.ones(len(WHOLE), bool)
    for statistic, roster, said in [
        (sketch, Roster(groups=(0, 1)), "too few people"),
        (
            VoxelMoments(voxel_range=WHOLE, kept=everything, unit=1, limit=1000),
            everyone,
            "too few people",
        ),
        (sketch.replace(size=21), everyone, "too many dimensions"),
        (VoxelProducts(block=BLOCK, whitening=np.eye(1), limit=500), everyone, "no part of"),
    ]:
        with pytest.raises(FitError, match=said):
            aggregator.totals([statistic], roster)
    aggregator.totals([sketch], everyone)
    with pytest.raises(FitError, match="too many dimensions"):
        aggregator.totals([sketch], everyone)


@pytest.mark.slow
def test_a_block_out_of_turn_is_refused(begun):
    aggregator, _ = begun
    block = VoxelBlock(
        voxel_range=VoxelRange(start=5, stop=6), kept=ONES[:1] > 0, centre=ONES[:1], scale=ONES[:1]
    )
    aggregator.tell(NextBlock(basis_block=BasisBlock(block=block, stored=ONES[None, :1])))
    with pytest.raises(MultibrainError, match="no part of this study"):
        aggregator.send()


@pytest.mark.slow
@pytest.mark.parametrize(("guarded", "narrow"), [(True, False), (True, True), (False, False)])
def test_an_odd_image_is_no_vector_of_the_basis(tmp_path, monkeypatch, guarded, narrow):
    if not guarded:
        monkeypatch.setattr(voxel_stream, "influence", lambda rows: np.ones(len(rows)))
    cohort = Imaged.of(Brains((32, 24, 20), modes=0.02, scanners=0))
    odd = cohort.rows["site0"][0]
    odd += cohort.brains.inside * np.random.default_rng(0).normal(0, 0.15, len(odd))
    columns = np.arange(len(odd)) % 32
    mask = Template.of("mask", cohort.brains.geometry, (columns > 8) & (columns < 24))
    study = image_study(mask=mask if narrow else None)
    out = run_folders(study, cohort.write(tmp_path / "data")).folder
    (basis_block,) = read_basis(next(out.glob("models/basis-*")))
    own = basis_block.block.standard(odd[None].copy())[0]
    nearest = np.linalg.lstsq(basis_block.directions.T, own)[0] @ basis_block.directions
    assert (np.corrcoef(nearest, own)[0, 1] < 0.9) == guarded


@pytest.mark.slow
def test_no_id_or_path_reaches_the_coordinator(tmp_path):
    study = image_study(methods=["pooled", "combat"])
    recording = record(study, sites_of(Imaged.of(), study, tmp_path))
    assert recording.outcome.results.maps
    assert b"site0" in recording.received
    for secret in (b"site00-", b"maps/", bytes(tmp_path)):
        assert secret not in recording.received


@pytest.mark.slow
def test_the_ledger_notices_one_changed_image(tmp_path):
    cohort = Imaged.of()
    (tmp_path / "s.toml").write_text('target = "age"\nfeatures = "images"\nmethods = "pooled"')
    command = (
        "simulate",
        tmp_path / "s.toml",
        cohort.write(tmp_path / "data"),
        "--out",
        tmp_path / "o",
    )
    multibrain(*command)
    cohort.write(tmp_path / "data")
    multibrain(*command)
    cohort.rows["site1"][3, 1300] += 0.01
    cohort.write(tmp_path / "data")
    assert "differs for ONE PERSON" in multibrain(*command, status=2)
