"""`fastproxy stats`."""

import time
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from fastproxy.cli.admin import Admin
from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, existing_data_dir, option
from fastproxy.cli.output import print_json, print_table
from fastproxy.config.schema import Budgets
from fastproxy.errors import OperatorError
from fastproxy.services.admin.publishing import stored_document
from fastproxy.services.usage import reports
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.database import reading
from fastproxy.state.ledger.writer import take_in_spool

_COLUMNS = ("requests", "errors", "prompt_tokens", "completion_tokens")


def stats(
    by: Annotated[
        str,
        option(
            "--by", "Any of day, principal, project, end_user, key_id, model, provider and tag."
        ),
    ] = "model",
    since: Annotated[
        str | None, option("--from", "A date, or an age such as 7d.", show_default="this month")
    ] = None,
    until: Annotated[str | None, option("--to", "The last date.", show_default="today")] = None,
    csv: Annotated[bool, option("--csv", "Print CSV.")] = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Show usage and spend, for whole days."""
    if csv and json:
        raise OperatorError("give --csv or --json, not both")
    if url or existing_data_dir(data_dir).is_served():
        query = {name: value for name, value in (("from", since), ("to", until)) if value}
        report = Admin(data_dir, url).call("GET", "/api/stats/usage", group_by=by, **query)
    else:
        report = _from_stopped_gateway(existing_data_dir(data_dir), by, since, until)
    if json:
        print_json(report)
    elif csv:
        typer.echo(reports.bill_as_csv(report), nl=False)
    else:
        _print_bill(report)


def _from_stopped_gateway(
    folder: DataDir, by: str, since: str | None, until: str | None
) -> dict[str, Any]:
    zone = ZoneInfo(Budgets.model_validate((stored_document(folder) or {}).get("budgets")).timezone)
    folder.refuse_losses(folder.ledger)
    take_in_spool(folder.ledger, folder.spool)
    with reading(folder.ledger) as ledger:
        grouping = reports.parse_grouping(by)
        return reports.bill(ledger, grouping, {}, (since, until), zone, time.time())


def _print_bill(report: dict[str, Any]) -> None:
    keys, total = report["group_by"], report["total"]
    lines = sorted(report["usage"], key=lambda line: (line.get("day", ""), -line["cost_nanos"]))

    def amounts(line: dict[str, Any]) -> list[str]:
        return [*(f"{line[name]:,}" for name in _COLUMNS), f"{line['cost_usd']:,.6f}"]

    rows = [[*(line[key] or "-" for key in keys), *amounts(line)] for line in lines]
    if rest := report.get("rest"):
        rows.append([*[reports.REST] * len(keys), *amounts(rest)])
    if keys:
        rows.append(["total", *[""] * (len(keys) - 1), *amounts(total)])
    typer.echo(f"{report['from']} to {report['to']} ({report['timezone']})")
    print_table([*keys, *_COLUMNS, "cost_usd"], rows, numbers_from=len(keys))
    if "project" in keys:
        named = [line for line in lines if line["project"]]
        if labelled := sum(
            line["cost_usd"] - line.get("project_cost_usd", line["cost_usd"]) for line in named
        ):
            typer.echo(f"${labelled:,.6f} was only labelled with its project, outside that budget.")
    for count, remark in (
        ("unpriced_requests", "had no price"),
        ("estimated_requests", "had estimated usage"),
    ):
        if total[count]:
            typer.echo(f"{total[count]:,} of the requests {remark}.")
