"""A study from its first round to its last: the preparation, the analysis, and the closing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from multibrain_core.errors import FitError
from multibrain_core.protocol.messages import Closing
from multibrain_core.study.schema import Study
from multibrain_server.analyses import Steps, analysis_named
from multibrain_server.exchange.aggregator import Aggregator, Watcher
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.prepared import prepare
from multibrain_server.results import Outcome

Concluder = Callable[[Outcome[Any]], None]
"""Given the outcome as soon as it is known. A site may still fail in the closing round."""


def run_study(
    link: FlowerLink,
    study: Study,
    watch: Watcher,
    run: Steps | None = None,
    conclude: Concluder = lambda outcome: None,
) -> Outcome[Any]:
    """Run a study with the sites at the other end of `link`, or only the steps in `run`."""
    run = run or analysis_named(study.analysis).run
    aggregator = Aggregator(link, watch)
    try:
        prepared = aggregator.drive(prepare(study, aggregator))
        outcome = aggregator.drive(run(prepared))
    except FitError as error:
        raise FitError(f"The study stopped: {error}.") from error
    rounds, released = aggregator.rounds + 1, dict(aggregator.released)
    outcome = replace(outcome, results=outcome.results.replace(rounds=rounds, released=released))
    conclude(outcome)
    aggregator.tell(Closing())
    aggregator.send()
    return outcome
