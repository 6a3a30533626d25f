"""A site's side of one run: each round goes in, through the gate, and out under masks."""

import logging
from pathlib import Path

import numpy as np

from multibrain_client.gate import Gate, RefusedError, Spending, require
from multibrain_client.masking import Masks
from multibrain_client.records import Records
from multibrain_client.secret import Secret
from multibrain_client.session import Session
from multibrain_core import fixed_point
from multibrain_core.plan import Peer, Plan
from multibrain_core.protocol import (
    Census,
    Closing,
    HeldOut,
    News,
    Planned,
    Refusal,
    Request,
    Scaled,
    Share,
)
from multibrain_core.study import Study

log = logging.getLogger(__name__)


class Run:
    def __init__(self, study: Study, records: Records, secret: Secret, salt: str) -> None:
        self.site, self._secret = records.site, secret
        self.session = Session(study, records, secret)
        self.gate = Gate(records.site, study, records.policy, Spending())
        self._peer = Peer(key=secret.public_key, salt=salt)
        self._masks = Masks(self.site, secret.masking_key, {})

    def census(self) -> Census:
        contribution = self.session.members.describe()
        return Census(
            site=self.site, policy=self.gate.policy, peer=self._peer, contribution=contribution
        )

    def hear(self, news: News, output: Path) -> None:
        match news:
            case Planned(plan=plan):
                own = plan.peers.get(self.site)
                require(own == self._peer, Refusal.OUTSIDE, "the plan has another key or salt")
                self.session.follow(plan, self.gate)
                self._masks = Masks(self.site, self._secret.masking_key, plan.peers)
            case Scaled(space=space):
                self.session.scale(space, self.gate)
            case HeldOut(group=group, models=models):
                self.session.validate(group, models)
            case Closing(models=models):
                self.session.close(models, output)
            case _:
                raise RefusedError(Refusal.OUTSIDE, "a second opening")

    def answer(self, requests: tuple[Request, ...], number: int) -> tuple[Share | Refusal, ...]:
        shares: list[Share | Refusal] = []
        for request in requests:
            try:
                shares.append(self._release(request, number))
            except RefusedError as refusal:
                log.warning("Site %r refused %s: %s.", self.site, request.statistic.kind, refusal)
                shares.append(refusal.code)
        return tuple(shares)

    def _release(self, request: Request, number: int) -> Share:
        statistic, roster, session = request.statistic, request.roster, self.session
        require(session.allows(statistic.stage), Refusal.OUTSIDE, "asked at the wrong stage")
        plan: Plan | None = session.plan
        assert plan is not None
        samples = session.samples(roster)
        self.gate.admit(statistic, roster, plan, samples)
        try:
            with np.errstate(all="ignore"):
                results = [statistic.compute(sample) for sample in samples]
        except (ValueError, IndexError, KeyError) as error:
            raise RefusedError(Refusal.MALFORMED, f"its parameters do not fit ({error})") from error
        fields = [np.asarray(sum(terms), dtype=float) for terms in zip(*results, strict=True)]
        numbers = np.concatenate([field.ravel() for field in fields])
        in_range = np.all(np.abs(numbers) < fixed_point.LIMIT)
        require(in_range, Refusal.OVERFLOW, "the result is not finite, or too large to mask")
        ring = plan.sites(roster)
        if len(ring) > 1 and self.gate.policy.masks:
            numbers = self._masks.apply(numbers, ring, f"{number}/{request.index}".encode())
        return Share(shapes=tuple(field.shape for field in fields), numbers=numbers)
