"""The `fastproxy` command."""

import sys
from typing import Annotated

import typer

from fastproxy import __version__
from fastproxy.cli import (
    backups,
    draining,
    dryrun,
    files,
    importing,
    keys,
    prices,
    publishing,
    rollout,
    serve,
    stats,
    tokens,
)
from fastproxy.errors import OperatorError, Refusal

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    serve.serve,
    files.init,
    files.check,
    files.schema,
    publishing.publish,
    publishing.history,
    publishing.rollback,
    rollout.rollout,
    publishing.export,
    dryrun.dry_run,
    draining.drain,
    draining.undrain,
    stats.stats,
    prices.prices,
    tokens.audit,
    backups.backup,
    backups.restore,
    backups.accept_loss,
):
    app.command()(command)
app.command("import")(importing.import_)
app.add_typer(keys.app, name="keys")
app.add_typer(tokens.app, name="tokens")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fastproxy {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """One OpenAI-compatible address in front of your engines and hosted APIs."""


def main() -> None:
    try:
        app(prog_name="fastproxy")
    except (OperatorError, Refusal) as error:
        for line in str(error).splitlines():
            typer.echo(f"{typer.style('error:', fg='red')} {line}", err=True)
        sys.exit(1)
