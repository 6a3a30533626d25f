"""The one place where a site builds a reply: through the gate, into the ledger, under masks."""

from dataclasses import replace
from typing import Any

import numpy as np

from multibrain_client.disclosure.census import describe
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.gate import Gate
from multibrain_client.disclosure.history.entries import (
    Closed,
    LoggedRelease,
    Opened,
    Refused,
    Released,
)
from multibrain_client.disclosure.history.exposure import DiffersError, Exposure
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.protection.guard import Guard
from multibrain_client.disclosure.rank import Spending
from multibrain_client.disclosure.secret import Secret
from multibrain_client.disclosure.secure_aggregation import SecureAggregation
from multibrain_client.preparation.planned import PlannedState
from multibrain_client.preparation.scaled import ScaledState
from multibrain_core.data.sample import ImageSample, Sample, Subjects
from multibrain_core.federation.plan import Peer, Plan
from multibrain_core.privacy import fixed_point
from multibrain_core.privacy.refusal import Concern, Refusal, RefusedError, require
from multibrain_core.protocol.census import Census, Standing
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.protocol.messages import Closing, Planned, Rehearsal, Request, Round, Update
from multibrain_core.protocol.replies import Answer, Reply, Share, WordShare
from multibrain_core.statistics.base import InWords, Stage, Statistic
from multibrain_core.statistics.releases import Releases, is_whole
from multibrain_core.values import Mask

State = PlannedState | ScaledState


def refusal(code: Refusal) -> bytes:
    """The reply that refuses a whole round."""
    return Reply(refusal=code).to_bytes()


class Outlet:
    """All that leaves a site in one run of a study."""

    def __init__(self, members: ContributingSet, secret: Secret, salt: str, ledger: Ledger) -> None:
        # A refusal is a release too, so neither census nor ledger sees a protected label.
        self._members, self._secret, self._ledger = members.concealed, secret, ledger
        self.guard = Guard(members, secret, salt, ledger)
        self._site, self._policy = members.records.site, members.records.policy
        self.gate = Gate(self._site, members.study, self._policy, Spending())
        self.auditor = self.guard.auditor
        self._peer = Peer(key=secret.public_key, salt=salt, edition=self.guard.edition)
        self._aggregation = SecureAggregation(self._site, secret.aggregation_key, {})
        self._plan: Plan | None = None

    def rehearse(self, rehearsal: Rehearsal) -> bytes:
        """The reply to a dry run. What the ledger would refuse is entered, for the operator."""
        members, auditor, minimum = self._members, self.auditor, self._policy.min_subjects
        self.guard.admit()
        exposed: tuple[Exposure, ...] = ()
        if rehearsal.now:
            auditor.offer_admission(rehearsal.now, rehearsal.earlier)
            found = (*auditor.exposed(), *auditor.exposed(rehearsal.now, rehearsal.earlier))
            if exposed := tuple({each.key: each for each in found}.values()):
                detail = f"in a dry run of {rehearsal.now.study!r}. {DiffersError(exposed)}"
                self._ledger.append(Refused(code="LEDGER", detail=detail, exposures=exposed))
        known = any(people == len(members) for _, people in auditor.history.opened)
        scans = members.records.scans
        standing = Standing(
            site=self._site,
            policy=self._policy,
            people=len(members) if known else len(members) // minimum * minimum,
            labelled=members.labelled,
            columns=len(members.study.extras)
            + (scans.geometry.size if scans else members.records.features.shape[1]),
            earlier=auditor.history.arrangements,
            admitted=auditor.admitted,
            objections=tuple(dict.fromkeys((Concern[e.concern], e.earlier) for e in exposed)),
        )
        return Reply(standing=standing).to_bytes()

    def census(self) -> Census:
        members, policy, study = self._members, self._policy, self.gate.study
        self.guard.admit()
        self.auditor.check()
        self.auditor.remember_census()
        census = Census(
            site=self._site,
            policy=policy,
            peer=self._peer,
            contribution=describe(members),
            earlier=self.auditor.history.arrangements if not policy.open else (),
            admitted=self.auditor.admitted,
        )
        self.gate.check_census(census)
        self._ledger.append(
            Opened(study=study, people=len(members), labelled=members.labelled, census=census)
        )
        return census

    def follow(self, state: PlannedState) -> None:
        """Judge a plan, and take its sites' keys for secure aggregation."""
        placement, plan = state.placement, state.placement.plan
        own = plan.peers.get(self._site)
        require(own == self._peer, Refusal.OUTSIDE, "the plan has another key or salt")
        self.gate.check_plan(
            plan, {g: state.raw.only(placement.group == g) for g in placement.groups}
        )
        self.gate.allowance = self.auditor.allowance(plan.arrangement(study_name(self.gate.study)))
        self._members, self._plan = placement.members.concealed, plan
        self._aggregation = SecureAggregation(self._site, self._secret.aggregation_key, plan.peers)

    def record(self, update: Update) -> None:
        """Hold an update against the ledger, and enter it, before anything is released under it."""
        if (plan := self._plan) and isinstance(update, Planned | Closing):
            now = plan.arrangement(study_name(self.gate.study))
            if isinstance(update, Closing):
                self.auditor.settle(now, self.gate.spending.gradient_vectors(self._site, plan))
            else:
                self.guard.admit(plan)
                self.auditor.check(now, plan.earlier)
                if plan.counts is not None:
                    self.auditor.remember(now, plan.layout.features)
                    self.auditor.offer_admission(now, plan.earlier)
        if isinstance(update, Closing):
            self._ledger.append(Closed())

    def reply(self, asked: Round, state: State | None, census: Census | None) -> bytes:
        if isinstance(state, ScaledState) and not self._policy.open:
            self._audit(asked.requests, state)
        answers: list[Answer] = []
        releases = []
        samples: dict[tuple[Stage, bytes, bool], Subjects] = {}
        for request in asked.requests:
            try:
                if state is None:
                    raise RefusedError(Refusal.OUTSIDE, "asked before any plan")
                own: dict[int | None, Subjects] = {}
                for rows, layer in state.placement.asked_for(request.roster):
                    stage, unlabelled = request.statistic.stage, layer is not None
                    if (key := (stage, rows.tobytes(), unlabelled)) not in samples:
                        samples[key] = _some(state.sample(stage), rows, unlabelled)
                    own[layer] = samples[key]
                share, release = self._release(request, asked.number, state, own)
            except RefusedError as refused:
                kind, code = request.statistic.kind, refused.code
                self._ledger.append(Refused(code=code.name, detail=str(refused), statistic=kind))
                answers.append(code)
            else:
                answers.append(share)
                releases.append(release)
        if releases:
            self._ledger.append(Released(round=asked.number, releases=tuple(releases)))
        return Reply(census=census, shares=tuple(answers)).to_bytes()

    def _audit(self, requests: tuple[Request, ...], state: ScaledState) -> None:
        """Some statistics sum people in finer sets, or with other weights, than the plan shows."""
        asked = (each.statistic for each in requests)
        weighted = (s for s in asked if type(s).weighting is not Statistic.weighting)
        for statistic in {s.to_bytes(): s for s in weighted}.values():
            if statistic.serves(state.study):
                weights = statistic.weighting(self.gate.visible(state.members))
                now = state.placement.plan.arrangement(study_name(state.study))
                self.auditor.remember_weighting(weights, now)

    def _release(
        self, request: Request, number: int, state: State, own: dict[int | None, Subjects]
    ) -> tuple[Share | WordShare, LoggedRelease]:
        statistic, roster, plan = request.statistic, request.roster, state.placement.plan
        require(own, Refusal.OUTSIDE, "the roster does not include this site")
        sizes = state.sizes(people := sum(map(len, own.values())))
        self.gate.admit(statistic, roster, plan, next(iter(own.values())), sizes)
        results = [
            self.gate.compute(statistic, each, sizes, request.adjustment, layer)
            for layer, each in own.items()
        ]
        ring, label = plan.sites(roster), f"{number}/{request.index}".encode()
        masked = len(ring) > 1 and self._policy.secure_aggregation
        share: Share | WordShare
        if isinstance(statistic, InWords):
            share = _as_words(statistic, results[0], len(ring))
            count = share.words.size
            if masked:
                self._aggregation.apply_to_words(share.words, ring, label)
        else:
            share = _as_share(results, statistic.releases(sizes))
            count = share.numbers.size
            if statistic.noisy:
                ((rows, _),) = state.placement.asked_for(roster)
                share = share.replace(numbers=self.guard.noised(share.numbers, request, plan, rows))
                label += self.guard.context.of(request)
            if masked:
                share = share.replace(numbers=self._aggregation.apply(share.numbers, ring, label))
        return share, LoggedRelease(
            statistic=statistic.kind,
            numbers=count,
            masked=masked,
            people=people,
            total_people=plan.people(roster),
            total_sites=len(ring),
        )


def _some(sample: Subjects, rows: Mask, unlabelled: bool) -> Subjects:
    if not rows.all():
        require(not isinstance(sample, ImageSample), Refusal.COUNT, "the images of only some")
        sample = sample.only(rows)
    if not unlabelled:
        return sample
    if not isinstance(sample, Sample):
        raise RefusedError(Refusal.OUTSIDE, "a target site at the wrong stage")
    return replace(sample.with_labels(np.arange(0)), is_source=False)


def _as_share(results: list[Any], releases: Releases) -> Share:
    fields = [np.asarray(sum(terms), dtype=float) for terms in zip(*results, strict=True)]
    numbers = np.concatenate([field.ravel() for field in fields])
    in_range = np.all(np.abs(numbers) < fixed_point.LIMIT)
    require(in_range, Refusal.OVERFLOW, "the result is not finite, or too large to mask")
    whole = tuple(is_whole(releases[name]) for name in results[0]._fields)
    return Share(shapes=tuple(field.shape for field in fields), whole=whole, numbers=numbers)


def _as_words(statistic: InWords[Any], result: Any, sites: int) -> WordShare:
    try:
        words = statistic.words(sites).encode(result[0])
    except OverflowError as error:
        raise RefusedError(Refusal.OVERFLOW, str(error)) from error
    return WordShare(words=words)
