"""`site join`, `start`, `approve` and `revoke`: take part in a coordinator's studies."""

from pathlib import Path
from typing import Annotated

import typer

from multibrain.commands.site import SiteFolder, show_check

StudyName = Annotated[
    str | None, typer.Option(help="The study's short name, if there is more than one.")
]


def register(site_app: typer.Typer) -> None:
    """Add the daemon's commands to `multibrain site`."""
    for command in (join, start, approve, revoke):
        site_app.command()(command)


def join(
    invitation: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="The coordinator's invitation.")
    ],
    site_dir: SiteFolder = Path(),
    proxy: Annotated[
        str | None, typer.Option(help="http://HOST:PORT, or 'none'.", show_default="$HTTPS_PROXY")
    ] = None,
) -> None:
    """Make this site's keys and enrol with a coordinator."""
    from multibrain_client.daemon import joining
    from multibrain_client.daemon.home import SiteFolder
    from multibrain_core.protocol.enrolment import Invitation, fingerprint

    invited, home = Invitation.load(invitation), SiteFolder(site_dir)
    joining.join(invited, home, proxy)
    typer.echo(f"Joined {invited.coordinator.address} as {invited.site!r}.")
    typer.echo(f"The coordinator's certificate: {fingerprint(invited.coordinator.certificate)}")
    typer.echo(f"This site's masking key:       {fingerprint(home.secret.public_key)}")


def start(site_dir: SiteFolder = Path()) -> None:
    """Connect to the coordinator and answer approved studies, until stopped."""
    from multibrain_client.daemon.app import ApprovingSite
    from multibrain_client.daemon.home import SiteFolder
    from multibrain_client.daemon.node import Daemon
    from multibrain_core.system.processes import as_service

    home = SiteFolder.open(site_dir)
    with as_service():
        Daemon(home, ApprovingSite(home).client_app()).run()


def approve(
    site_dir: SiteFolder = Path(),
    study: StudyName = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Consent to a study that adds no noise.")
    ] = False,
) -> None:
    """See what a waiting study would use and release, and approve it."""
    from multibrain_client.daemon.home import SiteFolder
    from multibrain_client.disclosure.history.ledger import Ledger
    from multibrain_client.review.check import check_study
    from multibrain_client.review.offer import describe
    from multibrain_core.protocol.enrolment import study_id

    home = SiteFolder.open(site_dir)
    offer = home.approvals.waiting(study)
    show_check(found := check_study(offer.study, site_dir, home.name))
    typer.echo("\n".join(describe(offer, home.name, home.approvals.pins)))
    if offer.study.release == "exact" and not exact:
        home.approvals.approve(offer)  # It refuses, before the operator is asked in vain.
    # A script that approves studies must not accept exposures that nobody has read.
    exposures = () if yes else found.exposures
    also = ", and accept what it would expose beside earlier ones" if exposures else ""
    if yes or typer.confirm(f"Take part in this study{also}?", abort=True):
        if exposures:
            Ledger(home.state).accept(exposures)
        home.approvals.approve(offer, exact)
        typer.echo(
            f"Approved. Any output for this site will be in {home.output(study_id(offer.study))}."
        )


def revoke(site_dir: SiteFolder = Path(), study: StudyName = None) -> None:
    """Take an approval back. A study under way gets nothing further."""

    from multibrain_client.daemon.home import SiteFolder

    typer.echo(f"Study {SiteFolder.open(site_dir).approvals.revoke(study)} is no longer approved.")
