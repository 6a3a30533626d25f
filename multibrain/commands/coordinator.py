"""`coordinator`: run studies between institutions."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Run studies between institutions.", no_args_is_help=True)

DEFAULT_STATE = Path("~/.multibrain/coordinator")
State = Annotated[
    Path,
    typer.Option(
        envvar="MULTIBRAIN_COORDINATOR",
        callback=lambda folder: folder.expanduser(),
        help="The coordinator's private folder.",
    ),
]
Name = Annotated[str, typer.Argument(help="The site's name, as reports will show it.")]


@app.command()
def init(
    host: Annotated[str, typer.Argument(help="The name or IP address that sites will dial.")],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port they will dial.")] = 8443,
    own_site: Annotated[
        str | None,
        typer.Option(help="The site whose data this institution holds.", show_default="ask"),
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Make the coordinator's certificate and private folder."""
    from multibrain_core.protocol.enrolment import fingerprint
    from multibrain_server.service.state.home import CoordinatorFolder

    if own_site is None and sys.stdin.isatty():
        question = "If this institution also takes part with data, what will its site be called?"
        own_site = typer.prompt(question, default="", show_default=False).strip()
    home = CoordinatorFolder.create(state, host, port)
    home.declare(own_site or None)
    endpoint = home.endpoint
    typer.echo(f"Made a coordinator for {endpoint.address} in {state}.")
    typer.echo(f"Its certificate's fingerprint is {fingerprint(endpoint.certificate)}.")
    _show_own_site(home.own_site)


@app.command("own-site")
def declare(
    name: Annotated[str | None, typer.Argument(help="The site's name; without it, none.")] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Say which site's data this institution holds, so that no study counts it as hiding others."""
    from multibrain_server.service.state.home import CoordinatorFolder

    CoordinatorFolder.open(state).declare(name)
    _show_own_site(name)


def _show_own_site(name: str | None) -> None:
    typer.echo(
        f"Site {name!r} is this institution's own, and will share no site group."
        if name
        else "Sites will be told that this institution holds no site's data. If it does, "
        "run `multibrain coordinator own-site NAME` before any study."
    )


@app.command()
def invite(
    name: Name,
    out: Annotated[
        Path | None, typer.Option(help="The file to write.", show_default="NAME.invitation")
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Write the invitation with which one site can join, once."""
    from multibrain_core.system.files import folder_name
    from multibrain_server.service.state.home import CoordinatorFolder

    home, out = CoordinatorFolder.open(state), out or Path(f"{folder_name(name)}.invitation")
    home.members.invite(name, home.endpoint, out)
    typer.echo(f"Wrote {out}. Send it privately: whoever uses it first becomes site {name!r}.")


@app.command()
def remove(name: Name, state: State = DEFAULT_STATE) -> None:
    """Shut a site out, or withdraw its invitation."""
    from multibrain_server.service.state.home import CoordinatorFolder

    CoordinatorFolder.open(state).members.remove(name)
    typer.echo(f"Removed site {name!r}.")


@app.command()
def serve(
    interface: Annotated[
        str | None, typer.Option(help="Listen on this IP address alone.", show_default="all")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Listen here, if the port is forwarded.")
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Serve the sites and carry out studies, until stopped."""
    from multibrain_core.system.processes import as_service
    from multibrain_server.service import supervisor
    from multibrain_server.service.state.home import CoordinatorFolder

    with as_service():
        supervisor.serve(CoordinatorFolder.open(state), interface, port)


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    out: Annotated[Path, typer.Option(help="Folder for the results.")],
    site: Annotated[
        list[str] | None,
        typer.Option(help="A site that takes part. Repeat it.", show_default="all invited"),
    ] = None,
    deadline: Annotated[
        int, typer.Option(min=1, help="Seconds that a site may stay away, or take over one round.")
    ] = 3600,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the sites that would refuse.")
    ] = False,
    state: State = DEFAULT_STATE,
) -> None:
    """Run a study at the sites, once their operators have approved it."""
    from multibrain.progress import progress
    from multibrain.terminal import show_forecast, show_results
    from multibrain_core.study.file import read_study
    from multibrain_server.service import following
    from multibrain_server.service.state.home import CoordinatorFolder

    home, settings = CoordinatorFolder.open(state), read_study(study)
    job = home.job(settings, site or [], deadline)
    if dry_run:
        with progress() as watch:
            forecast = following.dry_run(home, job, watch)
        show_forecast(forecast)
        return
    with progress() as watch:
        results = following.run(home, job, out, watch)
    show_results(results, out)


@app.command()
def status(state: State = DEFAULT_STATE) -> None:
    """Show the sites and the studies."""
    from multibrain_server.service.state.home import CoordinatorFolder
    from multibrain_server.service.status import describe

    typer.echo("\n".join(describe(CoordinatorFolder.open(state))))
