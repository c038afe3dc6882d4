"""`fastproxy keys`."""

from typing import Annotated, Any

import typer

from fastproxy.cli.options import DataDirOption, JsonOption, existing_data_dir
from fastproxy.cli.output import print_json, print_table, timestamp
from fastproxy.services import keys
from fastproxy.services.publishing import wait_for_workers
from fastproxy.state.store import KeyRecord, Store

app = typer.Typer(help="Mint, list and revoke client keys.", no_args_is_help=True)


@app.command()
def create(principal: str, data_dir: DataDirOption = None, json: JsonOption = False) -> None:
    """Mint a key. It is shown this once; only its hash is stored."""
    with Store(existing_data_dir(data_dir).store) as store:
        record, key = keys.create_key(store, principal)
    if json:
        print_json(_describe(record) | {"key": key})
    else:
        # Only the key goes to standard output, so that a script can capture it.
        typer.echo(f"Created {record.id} for {principal}. It is shown only this once:", err=True)
        typer.echo(key)


@app.command("list")
def list_(data_dir: DataDirOption = None, json: JsonOption = False) -> None:
    """List the minted keys."""
    with Store(existing_data_dir(data_dir).store) as store:
        records = [_describe(record) for record in keys.list_keys(store)]
    if json:
        print_json(records)
    else:
        columns = ("id", "principal", "created", "revoked")
        print_table(columns, ([record[name] or "-" for name in columns] for record in records))


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID")],
    data_dir: DataDirOption = None,
    json: JsonOption = False,
) -> None:
    """Revoke a key. Returns once every worker refuses it."""
    folder = existing_data_dir(data_dir)
    with Store(folder.store) as store:
        record = keys.revoke_key(store, key_id)
        wait_for_workers(folder, store)
    if json:
        print_json(_describe(record))
    else:
        typer.echo(f"Revoked {record.id} of {record.principal}.")


def _describe(record: KeyRecord) -> dict[str, Any]:
    times = {name: timestamp(getattr(record, name)) for name in ("created", "expires", "revoked")}
    return {"id": record.id, "principal": record.principal, **times}
