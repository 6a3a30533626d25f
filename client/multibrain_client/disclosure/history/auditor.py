"""Rule 4: hold a study against all that a site has released before, and remember it in turn."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.history import findings
from multibrain_client.disclosure.history.entries import Drawn, Grouped, Waiting
from multibrain_client.disclosure.history.exposure import DiffersError, Exposure
from multibrain_client.disclosure.history.findings import Finding
from multibrain_client.disclosure.history.footprint import Footprint, Measurements, digest
from multibrain_client.disclosure.history.ledger import History, Ledger
from multibrain_client.disclosure.history.pins import against_pins
from multibrain_client.disclosure.history.recognition import Recognised, recognise
from multibrain_client.disclosure.rank import GRADIENTS
from multibrain_client.disclosure.secret import Secret
from multibrain_core.federation.arrangement import Arrangement, in_order
from multibrain_core.privacy.policy import LASTING_VECTORS, VECTORS_PER_PERSON
from multibrain_core.privacy.refusal import Concern
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.statistics.catalogue import STATISTICS
from multibrain_core.values import Array


class Auditor:
    """One site's judge of one study, beside the earlier ones in its ledger."""

    def __init__(self, members: ContributingSet, secret: Secret, ledger: Ledger) -> None:
        # A refusal is a release too, so no protected label may decide one.
        self._members, self._secret, self._ledger = members.concealed, secret, ledger
        self._site, self._policy = members.records.site, members.records.policy
        self._settings, self._study = members.study, study_name(members.study)
        self._active = bool(members) and not self._policy.open
        self.history = History(ledger)

    @property
    def tokens(self) -> tuple[str, ...]:
        """For each member, a keyed name that lasts across studies, even if their ID changes."""
        return self._recognised.tokens

    def exposed(
        self, now: Arrangement | None = None, elsewhere: tuple[Arrangement, ...] = ()
    ) -> tuple[Exposure, ...]:
        """All that the study would expose and that the operator has not accepted.

        Until its arrangement is known, this site is taken to stand where it last did.
        `elsewhere` are the earlier arrangements that any site remembers.
        """
        kept: list[Finding] = []
        for finding in self._findings(now, elsewhere) if self._active else ():
            few = [set(each.who) for each in kept if self._is_few(each)]
            implied = finding.concern is Concern.COMBINED and set(finding.who) <= set().union(*few)
            if not implied and all(finding[::3] != each[::3] for each in kept):
                kept.append(finding)
        return tuple(e for e in map(self._exposure, kept) if e.key not in self.history.accepted)

    def check(
        self, now: Arrangement | None = None, elsewhere: tuple[Arrangement, ...] = ()
    ) -> None:
        """Refuse the study if it would expose anyone."""
        if exposed := self.exposed(now, elsewhere):
            raise DiffersError(exposed)

    @property
    def admitted(self) -> bool:
        """Whether the operator has accepted that this site's own totals may be read."""
        return self._admission("").key in self.history.accepted

    def offer_admission(self, now: Arrangement, elsewhere: tuple[Arrangement, ...]) -> None:
        """If this site is left waiting outside the groups, let its operator accept joining one."""
        outside = self._members.labelled and not now.groups_of(self._site)
        if self._active and outside and elsewhere and self._site != self._members.study.coordinator:
            self._ledger.append(Waiting(exposures=(self._admission(elsewhere[-1].study),)))

    def remember_census(self) -> None:
        """Even counts give away the class of one added person."""
        if self._active:
            self.history.remember(self._study, self._counted)

    def remember(self, now: Arrangement, features: tuple[str, ...]) -> None:
        """Hold later studies to totals of these features, with all the gradients they may bring."""
        if self._active:
            unused = set(self._measurements.feature_names) - set(features) if features else ()
            self.history.remember(
                self._study, self._footprint(now).replace(unused=tuple(sorted(unused)))
            )
            self._ledger.append(Grouped(**now.model_dump()))
            drawn, run = self.history.drawn, self._run(now)
            if self._asks_for_gradients and (run not in drawn or run in self.history.renewed):
                self._enter(now, min(VECTORS_PER_PERSON, self.allowance(now)))

    def remember_weighting(self, weights: Array, now: Arrangement) -> None:
        """Judge and remember further weights of the members, with which totals are to leave."""
        plain = np.isin(weights, (0, 1)).all(axis=0)
        # What these give beside the study's own columns is for its own counts to judge.
        others = [] if plain.all() else [self._footprint(now).weights]
        footprint = self._counted.replace(
            sets=weights[:, plain], weights=np.hstack([weights[:, ~plain], *others])
        )
        if not self._active or self.history.holds(footprint):
            return
        found = list(self._among_people(footprint))
        found += [
            Finding(Concern.UNRECOGNISED, study, 0, self.tokens, ("prototypes",))
            for study, pin in self.history.pins
            if pin.scope == "cells" and plain.any()
        ]
        exposed = dict.fromkeys(map(self._exposure, found))
        if unaccepted := tuple(e for e in exposed if e.key not in self.history.accepted):
            raise DiffersError(unaccepted)
        self.history.remember(self._study, footprint)

    def allowance(self, now: Arrangement) -> float:
        """The gradient vectors a person that this study may draw. A repeat has what it had."""
        if not (self._active and self._asks_for_gradients):
            return np.inf
        history, run = self.history, self._run(now)
        left = LASTING_VECTORS - history.gradients(self.tokens, but=run)
        had = history.drawn[run].vectors if run in history.drawn else 0
        return max(left + history.renewed.get(run, 0), had)

    def settle(self, now: Arrangement, vectors: float) -> None:
        """Enter the gradient vectors a person that this study drew. If few are left, offer more."""
        if not self._active:
            return
        if self._asks_for_gradients:
            self._enter(now, vectors)
        if LASTING_VECTORS - self.history.gradients(self.tokens) < VECTORS_PER_PERSON / 2:
            joining = [e for e in self._ledger.awaiting() if e.concern == Concern.SITES.name]
            self._ledger.append(Waiting(exposures=(*joining, self._exposure(self._renewal))))

    def _enter(self, now: Arrangement, vectors: float) -> None:
        run, people = self._run(now), self._ledger.keep(self._counted)
        self.history.enter(Drawn(study=self._study, run=run, people=people, vectors=vectors))

    def _findings(
        self, now: Arrangement | None, elsewhere: tuple[Arrangement, ...]
    ) -> Iterator[Finding]:
        history, members = self.history, self._members
        if doubtful := self._recognised.doubtful:
            study = next(s for s, e, _ in history.footprints[::-1] if doubtful & {*e.tokens})
            yield Finding(Concern.UNRECOGNISED, study, len(doubtful), tuple(sorted(doubtful)))
        yield from against_pins(members, self._secret, history.pins)
        if history.footprints:
            own = [each for each in history.arrangements if each.groups_of(self._site)]
            footprint = self._footprint(now or (own[-1] if own and members.labelled else None))
            yield from self._among_people(footprint)
            yield from findings.past_the_dimensions(footprint, history.footprints)
        if now:
            if earlier := in_order([*history.arrangements, *elsewhere]):
                yield from self._forgotten(now, earlier)
                yield from self._among_sites(now, earlier)
            # A prediction can go on without the methods that run out. No other analysis can.
            whole = self._settings.analysis != "prediction" and self._run(now) not in history.drawn
            if whole and self.allowance(now) < VECTORS_PER_PERSON:
                yield self._renewal

    def _among_people(self, footprint: Footprint) -> Iterator[Finding]:
        return findings.among_people(footprint, self.history.footprints, self._policy.min_subjects)

    def _forgotten(self, now: Arrangement, earlier: tuple[Arrangement, ...]) -> Iterator[Finding]:
        """Studies that this ledger lacks, in which the site took part under its name or another.

        It may have been any site that it has never stood beside. Two sets that differ by only a
        few people are of nearly one size.
        """
        own = [now, *(each for each in earlier if each.site_sizes[self._site])]
        others = {part.site for each in own for part in each.parts}
        for each in earlier:
            for site, people in each.site_sizes.items():
                if (each.study, people) in self.history.opened:
                    continue
                alike = abs(people - len(self._members)) < self._policy.min_subjects
                if site == self._site:
                    yield Finding(Concern.FORGOTTEN, each.study, people, (each.study,))
                elif alike and site not in others:
                    yield Finding(Concern.RENAMED, each.study, people, (site,), (site,))

    def _among_sites(self, now: Arrangement, earlier: tuple[Arrangement, ...]) -> Iterator[Finding]:
        """Those exposed are asked. For sites that are away, one that stood beside them is."""
        present = {part.site for part in now.parts} - {self._members.study.coordinator}
        for finding in findings.among_sites(now, earlier, self._members.study.coordinator):
            away = {
                (e.serial, g) for e in earlier for site in finding.who for g in e.groups_of(site)
            }
            mates = {p.site for e in earlier for p in e.parts if (e.serial, p.group) in away}
            asked = present.intersection(finding.who) or sorted(mates & present or present)[:1]
            covered = self._site in finding.who and self.admitted
            if self._site in asked and not covered:
                yield finding

    @property
    def _renewal(self) -> Finding:
        last, renewals = [*self.history.drawn.values()][-1], str(self.history.renewals)
        return Finding(Concern.GRADIENTS, last.study, len(self.tokens), (renewals,))

    def _exposure(self, finding: Finding) -> Exposure:
        """An acceptance of changed values holds for those values only."""
        concern, earlier, people, who, columns = finding
        of_values = concern in (Concern.VALUES, Concern.COMBINED) and people
        content = repr((concern.name, who, columns, self._content if of_values else ""))
        return Exposure(
            concern=concern.name,
            earlier=earlier,
            people=people,
            names=who if concern is Concern.SITES else columns[:6],
            few=self._is_few(finding),
            key=digest(self._secret, "exposure", content.encode()),
        )

    def _admission(self, earlier: str) -> Exposure:
        return self._exposure(Finding(Concern.SITES, earlier, len(self._members), (self._site,)))

    def _is_few(self, finding: Finding) -> bool:
        return 0 < finding.people < self._policy.min_subjects

    def _footprint(self, arrangement: Arrangement | None) -> Footprint:
        return Footprint.of(self._members, self._measurements, self.tokens, arrangement)

    def _run(self, now: Arrangement) -> str:
        """The same study of the same data in the same company repeats its gradients."""
        settings = self._settings.replace(title="", regroup=False).model_dump_json()
        company = [(part.site, part.group, part.people) for part in now.parts]
        return digest(self._secret, "run", repr((settings, self._content, company)).encode())

    @cached_property
    def _asks_for_gradients(self) -> bool:
        return any(issubclass(s, GRADIENTS) and s.serves(self._settings) for s in STATISTICS)

    @cached_property
    def _counted(self) -> Footprint:
        return Footprint.of_counts(self._members, self._measurements, self.tokens)

    @cached_property
    def _content(self) -> str:
        values = self._measurements.filled[np.argsort(self.tokens)]
        return digest(self._secret, "content", values.tobytes())

    @cached_property
    def _measurements(self) -> Measurements:
        return Measurements.of(self._members, self._secret)

    @cached_property
    def _recognised(self) -> Recognised:
        return recognise(self._measurements, self.history.footprints)
