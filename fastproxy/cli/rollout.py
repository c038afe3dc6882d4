"""`fastproxy rollout`, and waiting for a rollout's verdict."""

import time
from enum import StrEnum
from typing import Annotated, Any

import typer

from fastproxy.cli.admin import Admin
from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, option
from fastproxy.cli.output import print_json, printable
from fastproxy.errors import OperatorError

Answer = dict[str, Any]

_POLL_SECONDS = 0.5
_PRINT_SECONDS = 5.0
_OUTAGE_SECONDS = 120.0


class Ending(StrEnum):
    PROMOTE = "promote"
    ABORT = "abort"


def rollout(
    ending: Annotated[Ending | None, typer.Argument(metavar="[promote|abort]")] = None,
    wait: Annotated[bool, option("--wait", "Until the verdict; exit 1 on a rollback.")] = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Show the latest rollout, or end the one that is running."""
    admin = Admin(data_dir, url)
    answer = (
        admin.call("POST", f"/admin/rollout/{ending}")
        if ending
        else admin.call("GET", "/admin/rollout")
    )
    if wait and answer["state"] == "running":
        answer = wait_for_verdict(answer["version"], data_dir, url, json)
    if json:
        print_json(answer)
    else:
        typer.echo(summary(answer))
    if wait and not ending and answer["state"] == "rolled_back":
        raise typer.Exit(1)


def wait_for_verdict(
    version: int, data_dir: DataDirOption, url: str | None, is_quiet: bool
) -> Answer:
    """It outlasts a restart of the gateway."""
    heard_at, print_at, shown = time.monotonic(), 0.0, None
    while True:
        now = time.monotonic()
        try:
            answer = Admin(data_dir, url).call("GET", "/admin/rollout")
            heard_at = now
        except OperatorError:
            if now > heard_at + _OUTAGE_SECONDS:
                raise
        else:
            if answer["version"] != version:
                raise OperatorError(
                    f"version {version} has had its verdict; see `fastproxy history`"
                )
            if answer["state"] != "running":
                return answer
            if not is_quiet and (text := summary(answer)) != shown and now >= print_at:
                typer.echo(text)
                shown, print_at = text, now + _PRINT_SECONDS
        time.sleep(_POLL_SECONDS)


def summary(answer: Answer) -> str:
    if answer["state"] == "none":
        return "There has been no rollout."
    state = {"promoted": "was promoted", "rolled_back": "was rolled back"}.get(answer["state"])
    state = state or f"has {answer['percent']:g}% until {answer['bakes_until']} at least"
    lines = [printable(f"Version {answer['version']} {state}: {answer['reason']}")]
    for name in ("stable", "candidate"):
        if side := answer[name]:
            ttft, usd = side["ttft_ms"], side["cost_per_request_usd"]
            lines.append(
                f"  {name:<9}  {side['requests']:>9,} requests"
                + f"  {side['failure_rate'] or 0:>6.1%} failed"
                + (f"  {ttft:>7,.0f} ms to the first token" if ttft else "")
                + (f"  ${usd:.6f} a request" if usd is not None else "")
            )
    return "\n".join(lines)
