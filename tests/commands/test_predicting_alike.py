"""A saved model predicts every row of a site, and marks those that cannot be compared."""

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, multibrain, run

pytestmark = pytest.mark.slow

FEATURES = [f"r{i}_thickness" for i in range(5)]


def people(rng, name, count=40, offset=0):
    age = rng.uniform(20, 80, count)
    values = 3 + offset - 0.01 * age[:, None] + rng.normal(0, 0.15, (count, len(FEATURES)))
    ids = [f"{name}{i:02}" for i in range(count)]
    return pd.DataFrame(values, columns=FEATURES).assign(subject=ids, age=age, diagnosis="control")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("models")
    study = age_study(methods=["pooled", "combat"], include={"diagnosis": ["control"]})
    done = run(study, {name: people(rng, name) for name in "abc"}, folder)
    for name, file in done.outcome.models.items():
        file.save(folder / f"{name}.npz")
    return folder


@pytest.fixture
def clinic():
    return people(np.random.default_rng(1), "p", offset=0.1)


@pytest.fixture
def predict(models, tmp_path):
    def predict(frame, method="pooled"):
        frame.to_csv(table := tmp_path / "clinic.csv", index=False)
        out = tmp_path / "out.csv"
        said = multibrain("predict", models / f"{method}.npz", table, "--out", out)
        return pd.read_csv(out, dtype={"session": str}), said

    return predict


def test_rows_that_rest_on_other_labels_are_marked_or_predicted_alike(
    predict, clinic, models, tmp_path
):
    twins = clinic.assign(subject="z" + clinic.subject, age=np.nan)
    found, said = predict(pd.concat([clinic, twins]))
    unaided, _ = predict(twins)
    assert found.prediction[:40].tolist() == unaided.prediction.tolist()
    assert np.abs(found.prediction[40:].to_numpy() - unaided.prediction).min() > 1
    assert found.labels_used.tolist() == ["none"] * 40 + ["others"] * 40
    assert "labels_used" not in unaided

    assert "--save-adapted" in said
    pd.concat([clinic, twins]).to_csv(table := tmp_path / "both.csv", index=False)
    out, adapted = tmp_path / "alike.csv", tmp_path / "adapted.npz"
    multibrain("predict", models / "pooled.npz", table, "--out", out, "--save-adapted", adapted)
    multibrain("predict", adapted, table, "--out", out)
    assert pd.read_csv(out).prediction.tolist() == found.prediction[40:].tolist() * 2


def test_no_visit_is_predicted_with_its_persons_label(predict, clinic):
    visits = pd.concat([clinic.assign(session="1"), clinic[:10].assign(session="2")])
    found, blind = predict(visits)[0], predict(visits.drop(columns="age"))[0]
    pd.testing.assert_frame_equal(found, blind)


def test_patients_are_predicted_and_do_not_move_the_adaptation(predict, clinic):
    patients = people(np.random.default_rng(2), "z", offset=-0.1).assign(diagnosis="dementia")
    alone, _ = predict(clinic, "combat")
    both, said = predict(pd.concat([clinic, patients]), "combat")
    assert len(both) == 80
    assert both.prediction[:40].tolist() == pytest.approx(alone.prediction.tolist())
    assert "40 subjects are outside the study's inclusion rules" in said
    assert len(predict(patients)[0]) == len(predict(patients.drop(columns="diagnosis"))[0]) == 40


def test_every_visit_is_predicted_and_exported(predict, clinic, models, tmp_path):
    later = clinic[:10].assign(session="2", age=clinic.age[:10] + 2)
    first, _ = predict(clinic, "combat")
    every, _ = predict(pd.concat([later, clinic.assign(session="1")]), "combat")
    by_session = every.groupby("session").prediction.agg(list)
    assert by_session["1"] == pytest.approx(first.prediction.tolist())
    assert by_session["2"] == by_session["1"][:10]
    multibrain("export", models / "combat.npz", tmp_path / "clinic.csv", "--out", tmp_path / "x")
    exported = pd.read_csv(tmp_path / "x/harmonised.csv", dtype={"session": str})
    assert exported[["subject", "session"]].equals(every[["subject", "session"]])
