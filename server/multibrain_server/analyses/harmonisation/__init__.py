"""Harmonisation: the standard to which each site brings its own scans."""

from multibrain_server.analyses import Analysis
from multibrain_server.analyses.harmonisation.report import CONTENTS, summary
from multibrain_server.analyses.harmonisation.results import HarmonisationResults
from multibrain_server.analyses.harmonisation.steps import run

ANALYSIS = Analysis(run=run, results=HarmonisationResults, report=CONTENTS, summary=summary)
