"""Longitudinal ComBat, against statsmodels and against people scanned on several scanners."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from harmonising import harmonise, notes, written

from multibrain_core.numerics.linear.longitudinal_combat import RepeatedScans

FEATURES = [f"r{number}_thickness" for number in range(12)]


def scans(rng, site, scanners, people=40):
    """Each person on each of `scanners` in turn, and the same scans without scanners' effects."""
    age, own = rng.uniform(50, 80, people), rng.normal(0, 0.15, (people, len(FEATURES)))
    effects = {
        name: (rng.normal(0, 0.1, len(FEATURES)), rng.uniform(0.5, 2))
        for name in sorted(set(scanners))
    }
    seen, truth = [], []
    for visit, name in enumerate(scanners):
        level, noise = 3 - 0.01 * (age + visit)[:, None] + own, rng.normal(0, 0.03, own.shape)
        ids = {"subject": [f"{site}{i:02}" for i in range(people)], "session": visit + 1}
        frame = pd.DataFrame(ids | {"age": age + visit, "scanner": name})
        offset, scale = effects[name]
        seen.append(frame.join(pd.DataFrame(level + offset + scale * noise, columns=FEATURES)))
        truth.append(level + noise)
    return pd.concat(seen, ignore_index=True), np.vstack(truth)


def test_offsets_and_intercepts_are_those_of_a_mixed_model():
    rng = np.random.default_rng(0)
    person, scanner = rng.integers(25, size=90), rng.integers(3, size=90)
    person = np.unique(person, return_inverse=True)[1]
    x = rng.normal(size=25)[person] + 0.5 * rng.normal(size=90) + scanner
    theirs = sm.MixedLM(x, np.eye(3)[scanner], person).fit()
    total = theirs.scale + theirs.cov_re[0, 0]
    repeated = RepeatedScans(x[:, None] / total**0.5, person, scanner, np.ones((90, 1), bool))
    ours = repeated.harmonised(np.array([theirs.scale / total]))[:, 0] * total**0.5
    # With one feature nothing is shrunk, so each scanner's residuals are only rescaled.
    own = np.array([theirs.random_effects[each].iloc[0] for each in person])
    for number in range(3):
        ratio = ((ours - own) / theirs.resid)[scanner == number]
        np.testing.assert_allclose(ratio, ratio[0], rtol=1e-3)


@pytest.mark.slow
def test_an_upgrade_between_visits_is_not_taken_for_change(tmp_path):
    rng = np.random.default_rng(1)
    plans = {"a": "xxx", "b": "xxyy", "c": "xx", "once": "x"}
    made = {site: scans(rng, site, plan) for site, plan in plans.items()}
    done = harmonise({s: t for s, (t, _) in made.items()}, tmp_path, terms="age", visit="all")

    def change(values):
        return np.diff(np.asarray(values).reshape(-1, 40, len(FEATURES)), axis=0)

    (seen, truth), ours = made["b"], written(done, "b")[FEATURES]
    assert np.abs((change(ours) - change(truth)).mean(axis=1)).max() < 0.025
    assert np.abs((change(seen[FEATURES]) - change(truth)).mean(axis=1)).max() > 0.1
    spreads = [change(written(done, site)[FEATURES]).std(axis=1).mean() for site in "abc"]
    read = [change(made[site][0][FEATURES]).std(axis=1).mean() for site in "abc"]
    assert np.ptp(spreads) < 0.15 * np.mean(spreads) < np.ptp(read) / 2
    assert written(done, "once")[FEATURES].std().mean() == pytest.approx(
        ours.std().mean(), rel=0.15
    )
    assert "own levels" in notes(done, "b")
    assert "own levels" not in notes(done, "once")


def test_people_who_are_never_twice_on_one_scanner_come_together(tmp_path):
    seen, truth = scans(np.random.default_rng(2), "a", "xyz", people=75)
    seen.loc[0, FEATURES[0]] = np.nan
    ours = written(harmonise({"a": seen}, tmp_path, terms="age", visit="all"), "a")[FEATURES]

    def apart(values):
        return np.nanmean(np.asarray(values).reshape(3, 75, -1).std(axis=0))

    assert apart(ours) < 1.6 * apart(truth) < apart(seen[FEATURES])
    assert ours.isna().to_numpy().sum() == 1
