import math

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, make_sites, run
from hypothesis import given
from hypothesis import strategies as st
from site_driver import prepare

from multibrain_client.disclosure import secure_aggregation
from multibrain_client.disclosure.secret import Secret
from multibrain_client.disclosure.secure_aggregation import SecureAggregation
from multibrain_core import __version__
from multibrain_core.federation.plan import Peer
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy import fixed_point
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.messages import Opening, Request, Round
from multibrain_core.protocol.replies import Reply
from multibrain_core.statistics.sums.moments import SecondMoments
from multibrain_simulations.cohort import generate

in_range = st.floats(-fixed_point.LIMIT, fixed_point.LIMIT, exclude_min=True, exclude_max=True)
STEP = 2.0**-96


def ring_of(size, salt="00"):
    secrets = {f"site{n:02}": Secret(bytes([n])) for n in range(size)}
    peers = {name: Peer(key=s.public_key, salt=salt) for name, s in secrets.items()}
    return {
        name: SecureAggregation(name, secret.aggregation_key, peers)
        for name, secret in secrets.items()
    }


@given(in_range)
@pytest.mark.slow
def test_a_number_survives_encoding(number):
    (decoded,) = fixed_point.decode(fixed_point.encode(np.array([number])))
    assert decoded == number if abs(number) > 1e-13 else abs(decoded - number) <= STEP


@given(st.lists(in_range, min_size=2, max_size=9))
def test_masked_terms_add_up_to_the_exact_sum(terms):
    ring = ring_of(len(terms))
    shares = [
        m.apply(np.array([t]), list(ring), b"1") for m, t in zip(ring.values(), terms, strict=True)
    ]
    (total,) = fixed_point.total(shares)
    assert total == pytest.approx(math.fsum(terms), rel=1e-15, abs=len(terms) * STEP)


@pytest.mark.parametrize("number", [fixed_point.LIMIT, -1e300, np.inf, np.nan])
def test_an_overflow_is_an_error(number):
    with pytest.raises(OverflowError):
        fixed_point.encode(np.array([1.0, number]))


def test_the_most_terms_at_the_limit_do_not_wrap_around():
    largest = np.nextafter(fixed_point.LIMIT, 0)
    term = fixed_point.carry(fixed_point.encode(np.array([largest, -largest]))).astype(float)
    total = fixed_point.total([term] * fixed_point.MOST_TERMS)
    np.testing.assert_allclose(total, np.array([1, -1]) * largest * fixed_point.MOST_TERMS)
    with pytest.raises(OverflowError):
        fixed_point.total([term] * (fixed_point.MOST_TERMS + 1))


def test_long_arrays_get_a_new_mask_in_each_block():
    ring, numbers = ring_of(3), np.ones(2 * secure_aggregation.BLOCK + 5)
    shares = [masks.apply(numbers, list(ring), b"1") for masks in ring.values()]
    np.testing.assert_array_equal(fixed_point.total(shares), 3 * numbers)
    assert np.unique(shares[0], axis=1).shape == shares[0].shape


def test_no_total_short_of_the_whole_ring_can_be_read():
    ring = ring_of(7)
    shares = [masks.apply(np.zeros(200), list(ring), b"1") for masks in ring.values()]
    for count in range(1, len(shares)):
        assert np.median(np.abs(fixed_point.total(shares[:count]))) > fixed_point.LIMIT


def test_masks_differ_between_requests_and_between_runs():
    def mask(salt, label):
        ring = ring_of(2, salt)
        return ring["site00"].apply(np.zeros(8), list(ring), label).tobytes()

    assert len({mask("00", b"1/0"), mask("00", b"1/1"), mask("01", b"1/0")}) == 3


def test_a_site_draws_a_new_salt_even_if_an_opening_is_replayed_after_a_restart(tmp_path):
    study = age_study()
    (site,) = make_sites(study, generate([30]).tables, tmp_path)
    opening = Round(
        run="x", number=1, updates=(Opening(study=study, version=__version__),)
    ).to_bytes()
    salts = {Reply.from_bytes(site.answer(opening, {})).census.peer.salt for _ in range(3)}
    assert len(salts) == 3


def test_a_round_is_answered_again_only_with_the_same_bytes(tmp_path):
    prepared = prepare(age_study(), generate([40] * 6, regions=4).tables, tmp_path)
    site, seen = prepared.sites[0], []
    answer = site.answer
    site.answer = lambda message, memory: seen.append((message, memory)) or answer(message, memory)
    first = prepared.shares(SecondMoments())[site.name]
    ((message, memory),) = seen

    (again,) = Reply.from_bytes(answer(message, memory)).shares
    np.testing.assert_array_equal(again.numbers, first.numbers)

    own = Roster(groups=(prepared.plan.parts_of(site.name)[0].group,))
    other = Round.from_bytes(message).replace(
        requests=(Request(index=0, statistic=SecondMoments(), roster=own),)
    )
    assert Reply.from_bytes(answer(other.to_bytes(), memory)).refusal is Refusal.OUTSIDE
    assert Reply.from_bytes(answer(other.to_bytes(), {})).refusal is Refusal.LOST


def test_two_requests_of_a_round_cannot_share_a_mask():
    request = Request(index=0, statistic=SecondMoments(), roster=Roster(groups=(0,)))
    with pytest.raises(ValueError, match="share an index"):
        Round(run="x", number=2, requests=(request, request))


@pytest.mark.slow
def test_columns_of_any_size_give_the_same_study_masked_or_not(tmp_path):
    tables = generate([50, 60, 40, 70, 55, 45], regions=7).tables
    for table in tables.values():
        names = table.filter(like="_thickness").columns
        table[names[:6]] *= [1e-6, 1e-3, 1, 1e3, 1e6, 1e9]
        table[names[6]] = 1e6 + 5 * (table[names[6]] - 2.5)
    masked, plain = (run(age_study(), tables, tmp_path, Policy(masks=m)) for m in (True, False))

    everyone = pd.concat(tables.values()).filter(like="_thickness")
    space = masked.outcome.models["pooled"].space
    np.testing.assert_allclose(space.scale, everyone.std(ddof=0), rtol=1e-9)
    for method in masked.results.methods:
        ours, theirs = (done.table("site00", method) for done in (masked, plain))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-8, atol=0, obj=method)
