"""Stand in for a coordinator that sets a study up properly and then asks what it likes."""

from dataclasses import dataclass

from helpers import make_sites

from multibrain_client.answering.app import client_app
from multibrain_core.data.feature_space import Space
from multibrain_core.federation.plan import Plan
from multibrain_core.protocol.messages import Request, Scaled
from multibrain_server.analyses.prediction.effects import effect_terms
from multibrain_server.exchange.aggregator import Aggregator
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.planning.planner import settle
from multibrain_server.planning.reduction import budget_dimensions, reduce
from multibrain_server.planning.standardise import standardise
from multibrain_simulations.grid import LocalGrid


@dataclass
class Prepared:
    aggregator: Aggregator
    plan: Plan
    space: Space
    sites: list

    def shares(self, statistic, roster=None):
        """Each site's share of a total, or its refusal."""
        request = Request(index=0, statistic=statistic, roster=roster or self.plan.everyone)
        return self.aggregator.send([request])[0]

    def answers(self, statistic, roster=None):
        """The refusals that a request meets, with None for an answer."""
        return {s if isinstance(s, str) else None for s in self.shares(statistic, roster).values()}


def connect(study, tables, folder, policy=None):
    sites = make_sites(study, tables, folder, policy)
    return Aggregator(FlowerLink(LocalGrid(map(client_app, sites))), lambda *_: None), sites


def prepare(study, tables, folder, policy=None, reduced=True):
    aggregator, sites = connect(study, tables, folder, policy)
    settled = aggregator.drive(settle(study, aggregator.open(study), aggregator))
    space, _ = aggregator.drive(standardise(study, settled))
    if reduced:
        budget = budget_dimensions(study, space, settled.plan, settled.policy, effect_terms(space))
        aggregator.tell(Scaled(space=space))
        space, _ = aggregator.drive(reduce(space, settled.plan, budget, aggregator))
    return Prepared(aggregator, settled.plan, space, sites)
