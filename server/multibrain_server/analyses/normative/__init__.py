"""Normative models: each feature's distribution in the reference people, given the terms."""

from multibrain_server.analyses import Analysis
from multibrain_server.analyses.normative.report import CONTENTS, summary
from multibrain_server.analyses.normative.results import NormativeResults
from multibrain_server.analyses.normative.steps import run

ANALYSIS = Analysis(run=run, results=NormativeResults, report=CONTENTS, summary=summary)
