"""`fastproxy keys`."""

from typing import Annotated

import typer

from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, checked_name, option
from fastproxy.cli.output import print_json, print_table
from fastproxy.cli.target import target

app = typer.Typer(help="Mint, list and revoke client keys.", no_args_is_help=True)


@app.command()
def create(
    principal: str,
    expires: Annotated[
        str | None, option("--expires", "A span such as 90d, or an RFC 3339 time.")
    ] = None,
    name: Annotated[str | None, option("--name", "What it is for.")] = None,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Mint a key. It is shown this once; only its hash is stored."""
    record = target(data_dir, url).create_key(principal, expires, name and checked_name(name))
    if json:
        print_json(record)
    else:
        # Only the key goes to standard output, so that a script can capture it.
        note = f"Created {record['id']} for {principal}. It is shown only this once:"
        typer.echo(note, err=True)
        typer.echo(record["key"])


@app.command("list")
def list_(data_dir: DataDirOption = None, url: UrlOption = None, json: JsonOption = False) -> None:
    """List the minted keys."""
    records = target(data_dir, url).list_keys()["keys"]
    if json:
        print_json(records)
    else:
        columns = ("id", "principal", "created", "expires", "revoked", "name")
        print_table(columns, ([record.get(name) or "-" for name in columns] for record in records))


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID")],
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Revoke a key. Returns once every worker refuses it."""
    record = target(data_dir, url).revoke_key(key_id)
    if json:
        print_json(record)
    else:
        typer.echo(f"Revoked {record['id']} of {record['principal']}.")
