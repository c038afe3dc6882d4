"""`fastproxy publish`, `history`, `rollback` and `export`."""

import sys
from collections import Counter
from typing import Annotated, Any

import typer

from fastproxy.cli.options import ConfigArgument, DataDirOption, JsonOption, UrlOption, option
from fastproxy.cli.output import print_json, printable, warn
from fastproxy.cli.replay import print_report, with_progress
from fastproxy.cli.rollout import summary, wait_for_verdict
from fastproxy.cli.target import Answer, Local, Remote, target
from fastproxy.config.difference import Change
from fastproxy.config.loading import load_file
from fastproxy.config.schema import as_written
from fastproxy.config.writing import as_yaml
from fastproxy.errors import OperatorError
from fastproxy.state.store import SNAPSHOTS_KEPT

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}
_CHANGES_IN_HISTORY = 10

VersionArgument = Annotated[int | None, typer.Argument(metavar="[VERSION]", min=1)]
YesOption = Annotated[bool, option("--yes", "Revoke keys without asking.")]


def publish(
    file: ConfigArgument,
    dry_run: Annotated[bool, option("--dry-run", "Only show what would change.")] = False,
    replay: Annotated[
        str | None,
        option("--replay", "Run the requests of this age, such as 24h, through it.", metavar="AGE"),
    ] = None,
    force: Annotated[bool, option("--force", "Overwrite admin edits or a rollback.")] = False,
    canary: Annotated[
        str | None,
        option("--canary", "Try it first on these percentages of conversations.", metavar="5,25"),
    ] = None,
    bake: Annotated[
        str | None, option("--bake", "Each step's least time.", show_default="10m")
    ] = None,
    min_requests: Annotated[
        int | None, option("--min-requests", "For each side and step.", show_default="100")
    ] = None,
    max_error_increase: Annotated[
        float | None, option("--max-error-increase", "As a share.", show_default="0.02")
    ] = None,
    max_ttft_ratio: Annotated[
        float | None, option("--max-ttft-ratio", "Over the old.", show_default="1.5")
    ] = None,
    max_cost_ratio: Annotated[
        float | None, option("--max-cost-ratio", "Over the old.", show_default="1.5")
    ] = None,
    wait: Annotated[bool, option("--wait", "For the verdict; exit 1 on a rollback.")] = False,
    yes: YesOption = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Make a file the live configuration. Returns once every worker serves it."""
    given = {
        "canary": canary,
        "bake": bake,
        "min_requests": min_requests,
        "max_error_increase": max_error_increase,
        "max_ttft_ratio": max_ttft_ratio,
        "max_cost_ratio": max_cost_ratio,
    }
    plan = {name: value for name, value in given.items() if value is not None}
    if plan and canary is None:
        raise OperatorError(f"--{min(plan).replace('_', '-')} needs --canary")
    gateway = target(data_dir, url) if canary is None else Remote(data_dir, url, plan)
    loaded = load_file(file, gateway.stored_document())
    report = with_progress(gateway.replay(loaded.config, replay)) if replay else None
    if _may_ask(dry_run, yes):
        _confirm(gateway.publish(loaded.config, file.name, True, force))
    answer: Answer = {"live": False, "unreadable_secrets": []} | gateway.publish(
        loaded.config, file.name, dry_run, force
    )
    answer["warnings"] = [warning.describe(str(file)) for warning in loaded.warnings]
    is_rolling_out = canary is not None and answer["is_new"] and not dry_run
    if not json:
        _print_changes(answer["changes"])
        if report:
            print_report(report)
        if answer.get("needs_force") and not force:
            warn("this would overwrite admin edits or a rollback, and so needs --force")
        _print_outcome(answer, gateway, dry_run, is_rolling_out)
    verdict = (
        wait_for_verdict(answer["version"], data_dir, url, json)
        if wait and is_rolling_out
        else None
    )
    if json:
        print_json(
            answer
            | ({"replay": report} if report else {})
            | ({"rollout": verdict} if verdict else {})
        )
    elif verdict:
        typer.echo(summary(verdict))
    if verdict and verdict["state"] == "rolled_back":
        raise typer.Exit(1)


def rollback(
    version: VersionArgument = None,
    dry_run: Annotated[bool, option("--dry-run", "Only show what would change.")] = False,
    yes: YesOption = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Make an earlier version the newest: by default, the one before the current."""
    gateway = target(data_dir, url)
    if _may_ask(dry_run, yes):
        _confirm(gateway.roll_back(version, dry_run=True))
    answer = gateway.roll_back(version, dry_run)
    if json:
        print_json(answer)
    else:
        _print_changes(answer["changes"])
        _print_outcome(answer, gateway, dry_run)


def history(
    limit: Annotated[int, option("--limit", "How many versions.", min=1, max=SNAPSHOTS_KEPT)] = 20,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Show who changed what, and when. Newest first."""
    answer = target(data_dir, url).history(limit)
    if json:
        print_json(answer)
        return
    for each in answer["snapshots"]:
        who, token = each["author"], each.get("token")
        if token and who != token and not who.startswith(f"{token} ("):
            who = f"{token} ({who})"
        line = f"version {each['version']}  {each['time'][:19]}Z  {who}  {each['note']}"
        typer.secho(printable(line), bold=True)
        _print_changes(each["changes"][:_CHANGES_IN_HISTORY], indent="  ")
        if (more := len(each["changes"]) - _CHANGES_IN_HISTORY) > 0:
            typer.echo(f"  and {more:,} more; --json shows them")


def export(
    version: VersionArgument = None,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Print the live configuration, or an earlier one, as a file that can be published."""
    document = as_written(target(data_dir, url).snapshot(version)["config"])
    if json:
        print_json(document)
    else:
        typer.echo(as_yaml(document), nl=False)


def _may_ask(dry_run: bool, yes: bool) -> bool:
    return not (dry_run or yes) and sys.stdin is not None and sys.stdin.isatty()


def _confirm(preview: Answer) -> None:
    if keys := preview["revoked_keys"]:
        for key, principal in keys.items():
            typer.echo(f"{key} of {printable(principal)}", err=True)
        typer.confirm("This revokes those keys for good. Go on?", abort=True, err=True)


def _print_changes(changes: list[dict[str, Any]], indent: str = "") -> None:
    # A wildcard model brings in all of its vendor's prices.
    listed = [c for c in changes if c["kind"] != "changed" and "/* " in c["path"]]
    if len(listed) > _CHANGES_IN_HISTORY:
        paths = {change["path"] for change in listed}
        changes = [change for change in changes if change["path"] not in paths]
        typer.echo(f"{indent}{len(listed):,} catalog prices for wildcard models come or go")
    for change in changes:
        typer.secho(indent + printable(Change(**change).describe()), fg=_COLOURS[change["kind"]])


def _print_outcome(
    answer: Answer, gateway: Local | Remote, dry_run: bool, is_rolling_out: bool = False
) -> None:
    for warning in answer.get("warnings", ()):
        warn(warning)
    for problem in answer["unreadable_secrets"]:
        warn(f"in the gateway, {problem}")
    for principal, count in sorted(Counter(answer["revoked_keys"].values()).items()):
        verb = "would revoke" if dry_run else "revoked"
        keys = "its key" if count == 1 else f"its {count:,} keys"
        warn(f"removing the principal {printable(principal)} {verb} {keys} for good")
    version = answer["version"]
    if not answer["is_new"]:
        typer.echo(f"No change; version {version} stays.")
    elif dry_run:
        typer.echo(f"Dry run; this would become version {version}.")
    elif is_rolling_out:
        typer.echo(f"Version {version} is being rolled out; `fastproxy rollout` shows how it goes.")
    elif answer["live"]:
        typer.echo(f"Version {version} is live on every worker.")
    else:
        typer.echo(f"Version {version} is stored. No gateway is running in {gateway}.")
