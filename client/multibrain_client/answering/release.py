"""A site's side of one run: each round goes in, through the gate, and out under masks."""

from pathlib import Path
from typing import Any

import numpy as np

from multibrain_client.answering.study_state import Session
from multibrain_client.data.records import Records
from multibrain_client.disclosure.gate import Gate, Spending
from multibrain_client.disclosure.history import fingerprints
from multibrain_client.disclosure.history.ledger import (
    Closed,
    Grouped,
    Ledger,
    Opened,
    Refused,
    Release,
    Released,
)
from multibrain_client.disclosure.secret import Secret
from multibrain_client.disclosure.secure_aggregation import Masks
from multibrain_core.federation.plan import Peer
from multibrain_core.privacy import fixed_point, fixed_point_voxels
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import (
    Closing,
    HeldOut,
    News,
    Planned,
    Request,
    Scaled,
    Streamed,
)
from multibrain_core.protocol.replies import Answer, Share, Words
from multibrain_core.statistics.preparation.basis import OverFeatures
from multibrain_core.statistics.preparation.voxels import OverBlock, OverImages
from multibrain_core.statistics.sums.prototypes import Prototypes
from multibrain_core.study.schema import Study


class Run:
    def __init__(
        self, study: Study, records: Records, secret: Secret, salt: str, ledger: Ledger
    ) -> None:
        self.site, self._secret, self._ledger = records.site, secret, ledger
        self.session = Session(study, records, secret)
        self.gate = Gate(records.site, study, records.policy, Spending())
        people = (
            fingerprints.people_digest(self.session.members, secret) if self.session.members else ""
        )
        self._peer = Peer(key=secret.public_key, salt=salt, people=people)
        self._masks = Masks(self.site, secret.masking_key, {})
        self._behind_basis = False

    def census(self) -> Census:
        members, policy = self.session.members, self.gate.policy
        if not policy.open:
            # Even counts give away the class of one added person. Other values leave only later.
            self._ledger.check(*fingerprints.pin_data(members, self._secret))
            self._ledger.commit(*fingerprints.pin_data(members, self._secret, labels_only=True))
        self._ledger.append(
            Opened(study=members.study, people=len(members), labelled=members.labelled)
        )
        return Census(
            site=self.site,
            policy=policy,
            peer=self._peer,
            contribution=members.describe(),
            grouping=() if policy.open else self._ledger.grouping(),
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
            case Streamed(slab=slab):
                self.session.stream(slab)
            case HeldOut(group=group, models=models):
                self.session.validate(group, models)
            case Closing(models=models, method=method):
                self.session.close(models, method, output)
            case _:
                raise RefusedError(Refusal.OUTSIDE, "a second opening")

    def record(self, news: News) -> None:
        """Hold news against the ledger, and enter it, before anything is released under it."""
        if isinstance(news, Closing):
            self._ledger.append(Closed())
        if not isinstance(news, Planned) or self.gate.policy.open or not self.session.members:
            return
        plan, group = news.plan, fingerprints.pin_group(news.plan, self.site)
        if plan.counts is None:
            # A basis is checked when it is asked for. Checking now too saves a second refusal.
            room = plan.smallest_group / PEOPLE_PER_DIMENSION
            wide = group.items and plan.layout.width > room
            self._ledger.check(
                group, *([fingerprints.pin_everyone(plan, self.site)] if wide else [])
            )
            return
        self._ledger.commit(group, fingerprints.pin_values(self.session.members, self._secret))
        if group.items:
            self._ledger.append(Grouped(parts=tuple(plan.members(plan.everyone))))

    def answer(self, requests: tuple[Request, ...], number: int) -> tuple[Answer, ...]:
        plan = self.session.plan
        reducing = any(isinstance(each.statistic, OverFeatures | OverImages) for each in requests)
        if plan and reducing and not self.gate.policy.open and not self._behind_basis:
            self._ledger.commit(fingerprints.pin_everyone(plan, self.site))
            self._behind_basis = plan.counts is not None
        if any(isinstance(request.statistic, Prototypes) for request in requests):
            self._pin_cells()
        shares: list[Answer] = []
        releases = []
        for request in requests:
            try:
                share, release = self._release(request, number)
            except RefusedError as refusal:
                kind, code = request.statistic.kind, refusal.code
                self._ledger.append(Refused(code=code.name, detail=str(refusal), statistic=kind))
                shares.append(code)
            else:
                shares.append(share)
                releases.append(release)
        if releases:
            self._ledger.append(Released(round=number, releases=tuple(releases)))
        return tuple(shares)

    def _pin_cells(self) -> None:
        session = self.session
        if session.plan and session.allows(Prototypes.stage) and not self.gate.policy.open:
            groups = (part.group for part in session.plan.parts_of(self.site))
            parts = [session.sample((group,)) for group in groups if group is not None]
            self._ledger.commit(fingerprints.pin_cells(session.members, parts, self._secret))

    def _release(self, request: Request, number: int) -> tuple[Share | Words, Release]:
        statistic, roster, session = request.statistic, request.roster, self.session
        require(session.allows(statistic.stage), Refusal.OUTSIDE, "asked at the wrong stage")
        plan = session.plan
        assert plan is not None
        samples = session.samples(roster)
        self.gate.admit(statistic, roster, plan, samples)
        try:
            with np.errstate(all="ignore"):
                if request.adjustment:
                    samples = list(map(request.adjustment.apply, samples))
                results = [statistic.compute(sample) for sample in samples]
        except (ValueError, IndexError, KeyError) as error:
            raise RefusedError(Refusal.MALFORMED, f"its parameters do not fit ({error})") from error
        ring, label = plan.sites(roster), f"{number}/{request.index}".encode()
        masked = len(ring) > 1 and self.gate.policy.masks
        share: Share | Words
        if isinstance(statistic, OverBlock):
            share = _as_words(statistic, results[0], len(ring))
            count = share.words.size
            if masked:
                self._masks.apply_to_words(share.words, ring, label)
        else:
            share = _as_share(results)
            count = share.numbers.size
            if masked:
                share = share.replace(numbers=self._masks.apply(share.numbers, ring, label))
        return share, Release(
            statistic=statistic.kind,
            numbers=count,
            masked=masked,
            people=sum(map(len, samples)),
            total_people=plan.people(roster),
            total_sites=len(ring),
        )


def _as_share(results: list[Any]) -> Share:
    fields = [np.asarray(sum(terms), dtype=float) for terms in zip(*results, strict=True)]
    numbers = np.concatenate([field.ravel() for field in fields])
    in_range = np.all(np.abs(numbers) < fixed_point.LIMIT)
    require(in_range, Refusal.OVERFLOW, "the result is not finite, or too large to mask")
    return Share(shapes=tuple(field.shape for field in fields), numbers=numbers)


def _as_words(statistic: OverBlock, result: Any, sites: int) -> Words:
    try:
        return Words(
            words=fixed_point_voxels.encode(result.rows, statistic.word, statistic.limit, sites)
        )
    except OverflowError as error:
        raise RefusedError(Refusal.OVERFLOW, str(error)) from error
