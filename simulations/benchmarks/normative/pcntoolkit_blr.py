"""The peer's side of `held_out`. It runs under PCNtoolkit's own Python, and imports none of ours.

python pcntoolkit_blr.py SPLIT.csv ..., which prints each model's log loss and CPU seconds for each.
"""

import json
import sys
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from pcntoolkit import BLR, BsplineBasisFunction, NormativeModel, NormData
from pcntoolkit.util.output import Output

MODELS = {
    "plain": {},
    "warped": {"heteroskedastic": True, "warp_name": "warpsinharcsinh", "warp_reparam": True},
}
"""Each has a B-spline of age, and an offset for each sex and site."""


def main(fitted: pd.DataFrame, scored: pd.DataFrame) -> None:
    """Fit on one table's pooled rows, and score the other's."""
    Output.set_show_messages(False)
    features, found = list(fitted.filter(like="_thickness")), {}
    quiet = dict.fromkeys(("savemodel", "evaluate_model", "saveresults", "saveplots"), False)
    for name, settings in MODELS.items():
        train, test = (
            NormData.from_dataframe("rows", rows, ["age"], ["sex", "site"], features)
            for rows in (fitted, scored)
        )
        spline = BsplineBasisFunction(basis_column=0, degree=3, nknots=5)
        blr = BLR(fixed_effect=True, basis_function_mean=spline, **settings)
        with TemporaryDirectory() as folder:
            model, start = NormativeModel(blr, save_dir=folder, **quiet), process_time()
            model.predict = lambda data: data  # Its fit would also score the fitted rows.
            model.fit(train)
            model.compute_logp(test)
            seconds = process_time() - start
        # Its densities are of the standardised features.
        logs = np.log([float(model.outscalers[feature].s) for feature in features])
        found[name] = float(logs.mean() - test["logp"].mean()), seconds
    print(json.dumps(found), flush=True)


if __name__ == "__main__":
    for table in map(pd.read_csv, sys.argv[1:]):
        main(table[~table.scored], table[table.scored])
