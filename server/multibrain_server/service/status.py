"""`status`: the service, the sites and the studies, as lines of text."""

from collections.abc import Iterator
from datetime import UTC, datetime

from multibrain_core.protocol.enrolment import fingerprint
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_server.service.state.members import Member


def describe(home: CoordinatorFolder) -> Iterator[str]:
    """The lines that `coordinator status` prints."""
    endpoint, members, connected = home.endpoint, home.members.all(), home.connected
    yield f"The coordinator at {endpoint.address} is {'serving' if home.serving else 'stopped'}."
    if fault := home.disk_fault:
        yield f"No study can finish, and what follows may be out of date: {fault}"
    yield f"Its certificate's fingerprint is {fingerprint(endpoint.certificate)}."
    yield "\nSites" if members else "\nNo sites yet."
    for name, member in members.items():
        yield f"  {name:{max(map(len, members))}}  {_standing(member, name in connected)}"
    jobs = home.jobs.all()
    yield "\nStudies" if jobs else "\nNo studies yet."
    for job in jobs:
        progress = home.jobs.progress(job)
        name = job.study.title or job.study.target or job.study.analysis
        yield f"  {job.id}  {name}, at {', '.join(job.sites)}"
        yield f"    {progress.step}" + (f", round {progress.round}" if progress.round else "")
        if progress.state == "finished":
            yield f"    {home.jobs.output(job)}"


def _standing(member: Member, connected: bool) -> str:
    if member.key:
        return "connected" if connected else "not connected"
    if member.expires < datetime.now(UTC):
        return "invitation expired"
    return f"invited, until {member.expires:%Y-%m-%d}"
