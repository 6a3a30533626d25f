"""Prediction: fit each method, validate it at held-out sites, and give a verdict."""

from multibrain_server.analyses import Analysis
from multibrain_server.analyses.prediction.report import CONTENTS
from multibrain_server.analyses.prediction.report.terminal import summary
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.analyses.prediction.steps import run

ANALYSIS = Analysis(run=run, results=PredictionResults, report=CONTENTS, summary=summary)
