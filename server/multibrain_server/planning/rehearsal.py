"""A dry run: ask every site whether it would refuse a study, without any of it being released."""

from collections.abc import Iterator

from pydantic import Field

from multibrain_core import __version__
from multibrain_core.errors import InputError, listed
from multibrain_core.federation.arrangement import Arrangement, in_order, next_serial
from multibrain_core.federation.roster import Part
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.census import Contribution, Standing
from multibrain_core.protocol.enrolment import study_name
from multibrain_core.protocol.messages import Rehearsal
from multibrain_core.study.schema import Study
from multibrain_core.system.stored import Stored
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.exchange.standings import ask_standings
from multibrain_server.planning.groups import proposals


class Forecast(Stored):
    """What a dry run found."""

    refusals: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Each site that would refuse, with its reasons."""
    codes: tuple[Refusal, ...] = ()
    """The kinds of refusal among them."""
    waiting: tuple[str, ...] = ()
    """Labelled sites that would only be predicted."""

    def lines(self) -> Iterator[str]:
        for site, reasons in self.refusals.items():
            yield from (f"Site {site!r} would refuse: {reason}." for reason in reasons)
        if self.waiting:
            yield (
                f"{listed(self.waiting, len(self.waiting))} would only be predicted, for want of "
                "a site group. With `multibrain site accept` there, it joins an existing one."
            )


class WouldRefuseError(InputError):
    """A study was not begun, because its dry run found sites that would refuse."""

    def __init__(self, forecast: Forecast, remedy: str) -> None:
        super().__init__("\n".join([*forecast.lines(), f"Nothing was released. {remedy}"]))


def rehearse(link: FlowerLink, study: Study) -> Forecast:
    """Work out the site groups from where the sites stand, and have each judge them."""
    rehearsal = Rehearsal(study=study, version=__version__)
    standings, failures = ask_standings(link, rehearsal, {})
    earlier = in_order(each for standing in standings for each in standing.earlier)
    now = _arrange(study, standings, earlier, set(failures))
    standings, failures = ask_standings(link, rehearsal.replace(now=now, earlier=earlier), failures)
    objections = {
        each.site: tuple(f"{why.value}, beside study {name!r}" for why, name in each.objections)
        for each in standings
        if each.objections
    }
    refusals = objections | {site: (code.value,) for site, code in failures.items()}
    outside = [each.site for each in standings if each.labelled and not now.groups_of(each.site)]
    return Forecast(
        refusals=dict(sorted(refusals.items())),
        codes=tuple(sorted({*failures.values(), *(Refusal.LEDGER for _ in objections)})),
        waiting=tuple(site for site in outside if earlier and site != study.coordinator),
    )


def _arrange(
    study: Study, standings: list[Standing], earlier: tuple[Arrangement, ...], silent: set[str]
) -> Arrangement:
    """The planner's first choice. A site that could not answer is taken to stay as it was."""
    people = {
        site: sum(part.people for part in each.parts if part.site == site)
        for each in earlier
        for site in silent
        if each.groups_of(site)
    }
    people |= {each.site: each.people for each in standings if each.labelled}
    sources = {
        site: Contribution(people=n, labelled=True, classes=None, features=(), levels={}, sizes={})
        for site, n in sorted(people.items())
    }
    labelled = [each for each in standings if each.labelled]
    policy = max((s.policy for s in labelled), key=lambda p: p.min_subjects, default=Policy())
    columns = max((each.columns for each in labelled), default=0)
    admitted = {each.site for each in standings if each.admitted}
    groupings = (
        proposals(study.concealed, sources, earlier, admitted, columns, policy)[0]
        if sources
        else []
    )
    parts = [part for grouping in groupings[:1] for part in grouping]
    outside = [s for s in standings if s.people and all(part.site != s.site for part in parts)]
    parts += [Part(site=each.site, group=None, people=each.people) for each in outside]
    parts.sort(key=lambda part: part.site)
    serial = next_serial(earlier)
    return Arrangement(study=study_name(study), serial=serial, parts=tuple(parts), columns=columns)
