"""Each analysis on pooled tables, by the quickest library that does it.

python -m benchmarks.speed.peers.tables study ANALYSIS DATA OUT
python -m benchmarks.speed.peers.tables apply ANALYSIS MODEL SITE_DIR OUT
python -m benchmarks.speed.peers.tables check SITE_DIR
"""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Fit = tuple[Any, pd.DataFrame]
"""A model, and the table that the analysis is run for."""


def read(data: Path) -> pd.DataFrame:
    """One table with a column of sites, or the tables of a folder of site folders."""
    if data.is_file():
        return pd.read_csv(data)
    tables = {site.name: pd.read_csv(site / "subjects.csv") for site in sorted(data.iterdir())}
    return pd.concat(tables, names=["site"]).copy().reset_index(0).reset_index(drop=True)


def features(people: pd.DataFrame) -> pd.DataFrame:
    """The thicknesses or connectivities, with the mean for any that is missing."""
    x = people.filter(regex="_thickness$|^fc_")
    values = x.to_numpy(float)
    return pd.DataFrame(
        np.where(np.isnan(values), np.nanmean(values, 0), values), x.index, x.columns
    )


def design(people: pd.DataFrame) -> Any:
    """Diagnosis, age, sex and an intercept for each site."""
    terms = people.diagnosis == "patient", people.age, people.sex == "M"
    return np.column_stack([*terms, pd.get_dummies(people.site)]).astype(float)


def prediction(people: pd.DataFrame, learned: Any = True) -> Fit:
    """Ridge with one penalty, validated on three folds of sites and then fitted on all."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, age, predicted = features(people).to_numpy(), people.age.to_numpy(), np.empty(len(people))
    model, learned = make_pipeline(StandardScaler(), Ridge(100)), np.full(len(x), learned)
    for rest, held in GroupKFold(3).split(x, groups=people.site):
        rest = rest[learned[rest]]
        predicted[held] = model.fit(x[rest], age[rest]).predict(x[held])
    return model.fit(x[learned], age[learned]), pd.DataFrame({"prediction": predicted})


def association(people: pd.DataFrame) -> Fit:
    """The diagnosis's effect on every feature at once, by nilearn."""
    from nilearn.glm import OLSModel
    from scipy.stats import false_discovery_control, t

    model = OLSModel(terms := design(people))
    test = model.fit(features(people).to_numpy()).Tcontrast(np.eye(terms.shape[1])[0])
    q = false_discovery_control(2 * t.sf(np.abs(test.t), model.df_residuals))
    return None, pd.DataFrame({"effect": test.effect, "t": test.t, "q": q})


def normative(people: pd.DataFrame) -> Fit:
    """A spline of age in the controls, and everyone's z scores among their site's controls."""
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, SplineTransformer

    terms = make_column_transformer((SplineTransformer(), ["age"]), (OneHotEncoder(), ["sex"]))
    controls = people[people.diagnosis == "control"]
    model = make_pipeline(terms, LinearRegression()).fit(controls, features(controls))
    return model, pd.concat(deviations(model, own) for _, own in people.groupby("site"))


def brain_age(people: pd.DataFrame) -> Fit:
    """Ridge on the controls, and the diagnosis's effect on the held-out gap."""
    model, table = prediction(people, people.diagnosis == "control")
    table["gap"] = table.prediction - people.age.to_numpy()
    return model, table.assign(effect=np.linalg.lstsq(design(people), table.gap)[0][0])


def harmonisation(people: pd.DataFrame) -> Fit:
    """neuroCombat, keeping age and sex. The model is each feature's mean and spread."""
    from neuroCombat import neuroCombat

    x, known = features(people), people[["site", "age", "sex"]]
    harmonised = neuroCombat(x.to_numpy().T, known, "site", ["sex"], ["age"])["data"].T
    return (harmonised.mean(0), harmonised.std(0)), pd.DataFrame(harmonised, columns=x.columns)


def predictions(model: Any, people: pd.DataFrame) -> pd.DataFrame:
    """A new site's predictions, with no adaptation."""
    return pd.DataFrame({"prediction": model.predict(features(people).to_numpy())})


def deviations(model: Any, people: pd.DataFrame) -> pd.DataFrame:
    """A site's z scores."""
    residuals = features(people) - model.predict(people)
    controls = residuals[people.diagnosis == "control"]
    return (residuals - controls.mean()) / controls.std()


def rescaled(model: Any, people: pd.DataFrame) -> pd.DataFrame:
    """A new site on the others' mean and spread, as neuroCombat takes no new site."""
    (mean, spread), x = model, features(people)
    return mean + spread * (x - x.mean()) / x.std()


FITS: dict[str, Callable[[pd.DataFrame], Fit]] = {
    "prediction": prediction,
    "association": association,
    "normative": normative,
    "brain-age": brain_age,
    "harmonisation": harmonisation,
}
USES = {
    "prediction": predictions,
    "normative": deviations,
    "brain-age": predictions,
    "harmonisation": rescaled,
}

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["study", analysis, data, out]:
            fitted, result = FITS[analysis](read(Path(data)))
            result.to_csv(Path(out, "result.csv"), float_format="%.6g")
            Path(out, "model").write_bytes(pickle.dumps(fitted))
        case ["apply", analysis, saved, site, out]:
            fitted = pickle.loads(Path(saved).read_bytes())
            result = USES[analysis](fitted, pd.read_csv(Path(site, "subjects.csv")))
            result.to_csv(Path(out, "result.csv"), float_format="%.6g")
        case ["check", site]:
            print(pd.read_csv(Path(site, "subjects.csv")).describe(include="all"))
        case _:
            sys.exit(__doc__)
