"""A replay on the terminal: its progress and its report."""

from collections.abc import Iterable
from typing import Any

import typer

from fastproxy.cli.output import printable
from fastproxy.errors import OperatorError

_MOVES_SHOWN = 8


def with_progress(lines: Iterable[dict[str, Any]]) -> dict[str, Any]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Replaying", total=0)
        for line in lines:
            if "report" in line:
                report: dict[str, Any] = line["report"]
                return report
            if "error" in line:
                raise OperatorError(line["error"]["message"])
            progress.update(task, completed=line["done"], total=max(line["total"], line["done"]))
    raise OperatorError("the replay broke off; see the gateway's log")


def print_report(report: dict[str, Any]) -> None:
    typer.secho(
        f"\nOf {report['requests']:,} requests since {report['from'][:19]}Z, "
        f"{report['changed']:,} would change.",
        bold=True,
    )
    for kind, moves in report["moves"].items():
        _section(
            f"Another {kind}: {report[f'changed_{kind}']:,}",
            [
                _counted(move, f"{move['before'] or 'none'} -> {move['after'] or 'none'}")
                for move in moves[:_MOVES_SHOWN]
            ],
        )
    _section(
        "Newly denied",
        [
            _counted(each, f"{each['principal'] or 'anonymous'} ({each['outcome']})")
            for each in report["newly_denied"]
        ],
    )
    _section(
        "Rules that never fire",
        [
            f"{rule['frontend_model']} rule {rule['rule_index']} {rule['tag'] or ''}".rstrip()
            for rule in report["rules_never_fired"]
        ],
    )
    _section(
        "Not judged",
        [
            _counted(each, f"{each['condition']}: {each['assumption']}")
            for each in report["not_judged"]
        ],
    )
    cost = report["cost"]
    before, after, change = (cost[f"{name}_usd"] for name in ("before", "after", "change"))
    typer.echo(f"Cost: ${before:,.6f} -> ${after:,.6f} ({change:+,.6f})")
    for count, remark in (
        (cost["unpriced_requests"], "could not be priced, and count as free"),
        (report["not_reproduced"], "took a route that the live rules do not explain"),
        (report["skipped"], "more were refused before routing, and are left out"),
    ):
        if count:
            typer.echo(f"{count:,} {remark}.")
    typer.echo()


def _counted(entry: dict[str, Any], text: str) -> str:
    return f"{entry['requests']:>9,}  {text}"


def _section(title: str, lines: list[str]) -> None:
    if lines:
        typer.echo(title)
    for line in lines:
        typer.echo(f"  {printable(line)}")
