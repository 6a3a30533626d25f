"""Brain age: a model of age from the reference people, everyone's gap, and a test of the gap."""

from multibrain_server.analyses import Analysis
from multibrain_server.analyses.brain_age.report import CONTENTS
from multibrain_server.analyses.brain_age.results import BrainAgeResults
from multibrain_server.analyses.brain_age.steps import run
from multibrain_server.analyses.brain_age.wording import summary

ANALYSIS = Analysis(run=run, results=BrainAgeResults, report=CONTENTS, summary=summary)
