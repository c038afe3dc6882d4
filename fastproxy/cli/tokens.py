"""`fastproxy tokens` and `fastproxy audit`."""

from typing import Annotated, Any, cast, get_args

import typer

from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, checked_name, option
from fastproxy.cli.output import print_json, print_table
from fastproxy.cli.target import target
from fastproxy.config.teams import AdminRole
from fastproxy.errors import OperatorError

_ROLES = ", ".join(get_args(AdminRole))

app = typer.Typer(help="Mint, list and revoke tokens for the admin port.", no_args_is_help=True)


@app.command()
def create(
    name: str,
    role: Annotated[str, option("--role", f"One of {_ROLES}.")],
    project: Annotated[str | None, option("--project", "A team admin's project.")] = None,
    expires: Annotated[
        str | None, option("--expires", "A span such as 90d, or an RFC 3339 time.")
    ] = None,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Mint a token. It is shown this once; only its hash is stored."""
    if role not in get_args(AdminRole):
        raise OperatorError(f"--role must be one of {_ROLES}")
    gateway = target(data_dir, url)
    record = gateway.create_token(checked_name(name), cast(AdminRole, role), project, expires)
    if json:
        print_json(record)
    else:
        typer.echo(f"Created {record['id']} for {name}. It is shown only this once:", err=True)
        typer.echo(record["token"])


@app.command("list")
def list_(data_dir: DataDirOption = None, url: UrlOption = None, json: JsonOption = False) -> None:
    """List the minted tokens."""
    records = target(data_dir, url).list_tokens()["tokens"]
    if json:
        print_json(records)
    else:
        columns = ("id", "name", "role", "project", "created", "expires", "revoked")
        print_table(columns, ([record[name] or "-" for name in columns] for record in records))


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID")],
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Revoke a token."""
    record = target(data_dir, url).revoke_token(token_id)
    if json:
        print_json(record)
    else:
        typer.echo(f"Revoked {record['id']} of {record['name']}.")


def audit(
    limit: Annotated[int, option("--limit", "How many entries.", min=1, max=10_000)] = 100,
    before: Annotated[
        int | None, option("--before", "Only entries with a lower id.", min=1, max=2**62)
    ] = None,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Show every admin write and refused write. Newest first."""
    answer = target(data_dir, url).audit(limit, before)
    if json:
        print_json(answer)
        return
    print_table(
        ("time", "token", "author", "action", "object", "outcome"), map(_line, answer["entries"])
    )
    if answer["has_more"]:
        typer.echo(f"For earlier entries, add --before {answer['entries'][-1]['id']}")


def _line(entry: dict[str, Any]) -> list[str]:
    details = ", ".join(f"{name} {value}" for name, value in entry["details"].items() if value)
    named = (entry[name] or "-" for name in ("token", "author", "action", "object"))
    return [f"{entry['time'][:19]}Z", *named, entry["outcome"] + (details and f" ({details})")]
