"""A site's side of one run: each round goes in, through the gate, and out under masks."""

from pathlib import Path
from typing import Any

import numpy as np

from multibrain_client.answering.study_state import StudyState
from multibrain_client.data.records import Records
from multibrain_client.disclosure.gate import Gate, Spending
from multibrain_client.disclosure.history import fingerprints
from multibrain_client.disclosure.history.ledger import (
    Closed,
    Grouped,
    Ledger,
    LoggedRelease,
    Opened,
    Refused,
    Released,
)
from multibrain_client.disclosure.secret import Secret
from multibrain_client.disclosure.secure_aggregation import SecureAggregation
from multibrain_core.federation.plan import Peer
from multibrain_core.privacy import fixed_point, fixed_point_voxels
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.protocol.census import Census
from multibrain_core.protocol.messages import (
    Closing,
    HeldOut,
    NextBlock,
    Planned,
    Request,
    Scaled,
    Update,
)
from multibrain_core.protocol.replies import Answer, Share, VoxelShare
from multibrain_core.statistics.preparation.basis import OverFeatures
from multibrain_core.statistics.preparation.voxels import OverBlock, OverImages
from multibrain_core.statistics.sums.prototypes import Prototypes
from multibrain_core.study.schema import Study


class Run:
    def __init__(
        self, study: Study, records: Records, secret: Secret, salt: str, ledger: Ledger
    ) -> None:
        self.site, self._secret, self._ledger = records.site, secret, ledger
        self.state = StudyState(study, records, secret)
        self.gate = Gate(records.site, study, records.policy, Spending())
        people = (
            fingerprints.people_digest(self.state.members, secret) if self.state.members else ""
        )
        self._peer = Peer(key=secret.public_key, salt=salt, people=people)
        self._aggregation = SecureAggregation(self.site, secret.aggregation_key, {})
        self._behind_basis = False

    def census(self) -> Census:
        members, policy = self.state.members, self.gate.policy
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

    def apply(self, update: Update, output: Path) -> None:
        match update:
            case Planned(plan=plan):
                own = plan.peers.get(self.site)
                require(own == self._peer, Refusal.OUTSIDE, "the plan has another key or salt")
                self.state.follow(plan, self.gate)
                self._aggregation = SecureAggregation(
                    self.site, self._secret.aggregation_key, plan.peers
                )
            case Scaled(space=space):
                self.state.scale(space, self.gate)
            case NextBlock(basis_block=basis_block):
                self.state.stream(basis_block)
            case HeldOut(group=group, models=models):
                self.state.validate(group, models)
            case Closing(models=models, method=method):
                self.state.close(models, method, output)
            case _:
                raise RefusedError(Refusal.OUTSIDE, "a second opening")

    def record(self, update: Update) -> None:
        """Hold news against the ledger, and enter it, before anything is released under it."""
        if isinstance(update, Closing):
            self._ledger.append(Closed())
        if not isinstance(update, Planned) or self.gate.policy.open or not self.state.members:
            return
        plan, group = update.plan, fingerprints.pin_group(update.plan, self.site)
        if plan.counts is None:
            # A basis is checked when it is asked for. Checking now too saves a second refusal.
            room = plan.smallest_group / PEOPLE_PER_DIMENSION
            wide = group.items and plan.layout.width > room
            self._ledger.check(
                group, *([fingerprints.pin_everyone(plan, self.site)] if wide else [])
            )
            return
        self._ledger.commit(group, fingerprints.pin_values(self.state.members, self._secret))
        if group.items:
            self._ledger.append(Grouped(parts=tuple(plan.members(plan.everyone))))

    def answer(self, requests: tuple[Request, ...], number: int) -> tuple[Answer, ...]:
        plan = self.state.plan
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
        state = self.state
        if state.plan and state.allows(Prototypes.stage) and not self.gate.policy.open:
            groups = (part.group for part in state.plan.parts_of(self.site))
            parts = [state.sample((group,)) for group in groups if group is not None]
            self._ledger.commit(fingerprints.pin_cells(state.members, parts, self._secret))

    def _release(self, request: Request, number: int) -> tuple[Share | VoxelShare, LoggedRelease]:
        statistic, roster, state = request.statistic, request.roster, self.state
        require(state.allows(statistic.stage), Refusal.OUTSIDE, "asked at the wrong stage")
        plan = state.plan
        assert plan is not None
        samples = state.samples(roster)
        self.gate.admit(statistic, roster, plan, samples)
        try:
            with np.errstate(all="ignore"):
                if request.adjustment:
                    samples = list(map(request.adjustment.apply, samples))
                results = [statistic.compute(sample) for sample in samples]
        except (ValueError, IndexError, KeyError) as error:
            raise RefusedError(Refusal.MALFORMED, f"its parameters do not fit ({error})") from error
        ring, label = plan.sites(roster), f"{number}/{request.index}".encode()
        masked = len(ring) > 1 and self.gate.policy.secure_aggregation
        share: Share | VoxelShare
        if isinstance(statistic, OverBlock):
            share = _as_words(statistic, results[0], len(ring))
            count = share.words.size
            if masked:
                self._aggregation.apply_to_words(share.words, ring, label)
        else:
            share = _as_share(results)
            count = share.numbers.size
            if masked:
                share = share.replace(numbers=self._aggregation.apply(share.numbers, ring, label))
        return share, LoggedRelease(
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


def _as_words(statistic: OverBlock, result: Any, sites: int) -> VoxelShare:
    try:
        return VoxelShare(
            words=fixed_point_voxels.encode(result.rows, statistic.word, statistic.limit, sites)
        )
    except OverflowError as error:
        raise RefusedError(Refusal.OVERFLOW, str(error)) from error
