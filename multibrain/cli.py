"""The `multibrain` command."""

import sys
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from multibrain.commands import coordinator, daemon, fetch, predict, simulate, site
from multibrain_core import __version__
from multibrain_core.errors import OUT_OF_MEMORY, InputError, MultibrainError
from multibrain_core.system.processes import collect_rarely


class Commands(TyperGroup):
    """The group of commands, which ends an expected failure with its sentence.

    The status is 2 if the input was at fault, and 1 otherwise.
    """

    def invoke(self, ctx: Any) -> Any:
        collect_rarely()
        if isinstance(sys.stdout, TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Its encoding may lack a name's letters.
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Typer ends quietly when a pager closes.
        except MemoryError as error:
            typer.echo(f"Error: {OUT_OF_MEMORY}", err=True)
            raise typer.Exit(1) from error
        except (MultibrainError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from error


app = typer.Typer(
    cls=Commands,
    help="Learn across brain imaging sites, while no subject's data leaves its site.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"MULTIBRAIN {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version, and end.")
    ] = False,
) -> None: ...


app.command()(simulate.demo)
app.command()(fetch.fetch)
app.command()(simulate.simulate)
app.command()(site.check)
app.command()(predict.predict)
app.command()(predict.evaluate)
app.command()(predict.export)
app.add_typer(coordinator.app, name="coordinator")
daemon.register(site.app)
app.add_typer(site.app, name="site")
