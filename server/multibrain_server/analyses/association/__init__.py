"""Association: what differs, where in the brain, and how consistently across sites."""

from multibrain_server.analyses import Analysis
from multibrain_server.analyses.association.report import CONTENTS
from multibrain_server.analyses.association.report.terminal import summary
from multibrain_server.analyses.association.results import AssociationResults
from multibrain_server.analyses.association.steps import run

ANALYSIS = Analysis(run=run, results=AssociationResults, report=CONTENTS, summary=summary)
