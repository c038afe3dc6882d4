"""The commands that work on a configuration file: `init`, `check` and `publish`."""

from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from fastproxy.cli.options import ConfigArgument, DataDirOption, JsonOption, option
from fastproxy.cli.output import print_json, warn
from fastproxy.config.loading import load_file
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.errors import OperatorError
from fastproxy.services import publishing
from fastproxy.state.datadir import DataDir, default_path, read_json
from fastproxy.state.store import Store

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}


def init(file: ConfigArgument = Path("fastproxy.yaml")) -> None:
    """Write a short commented configuration."""
    try:
        with file.open("xb") as output:
            output.write(files("fastproxy.config").joinpath("starter.yaml").read_bytes())
    except FileExistsError:
        raise OperatorError(f"{file} already exists") from None
    except OSError as error:
        raise OperatorError(f"can't write {file}: {error.strerror}") from None
    typer.echo(f"Wrote {file}. Edit it, then run: fastproxy serve -c {file}")


def check(file: ConfigArgument, data_dir: DataDirOption = None, json: JsonOption = False) -> None:
    """Report a file's errors and warnings, without a server."""
    try:
        loaded = load_file(file, publishing.stored_document(DataDir(data_dir or default_path())))
    except InvalidConfig as invalid:
        if not json:
            raise
        print_json({"valid": False, "errors": _records(invalid.problems), "warnings": []})
        raise typer.Exit(1) from None
    if json:
        print_json({"valid": True, "errors": [], "warnings": _records(loaded.warnings)})
        return
    for warning in loaded.warnings:
        warn(warning.describe(str(file)))
    config = loaded.config
    typer.echo(
        f"{file} is valid (providers: {len(config.providers)}, models: {len(config.models)}, "
        f"frontend models: {len(config.frontend_models)}, principals: {len(config.principals)})"
    )


def publish(
    file: ConfigArgument,
    dry_run: Annotated[bool, option("--dry-run", "Only show what would change.")] = False,
    data_dir: DataDirOption = None,
    json: JsonOption = False,
) -> None:
    """Make a file the live configuration. Returns once every worker serves it."""
    folder = DataDir(data_dir or default_path())
    loaded = load_file(file, publishing.stored_document(folder))
    folder.create()
    with Store(folder.store) as store:
        if dry_run:
            with store.reading() as txn:
                publication = publishing.preview(txn, loaded.config)
        else:
            with store.writing() as txn:
                publication = publishing.publish(txn, loaded.config, "file")
        is_live = not dry_run and publishing.wait_for_workers(folder, store)
    warnings = [warning.describe(str(file)) for warning in loaded.warnings]
    unreadable = (read_json(folder.unreadable_secrets) or []) if is_live else []

    if json:
        extras = {"live": is_live, "warnings": warnings, "unreadable_secrets": unreadable}
        print_json(asdict(publication) | extras)
        return
    for change in publication.changes:
        typer.secho(change.describe(), fg=_COLOURS[change.kind])
    for warning in warnings + [f"in the gateway, {problem}" for problem in unreadable]:
        warn(warning)
    version = publication.version
    if not publication.is_new:
        typer.echo(f"No change; version {version} stays.")
    elif dry_run:
        typer.echo(f"Dry run; this would become version {version}.")
    elif is_live:
        typer.echo(f"Version {version} is live on every worker.")
    else:
        typer.echo(f"Version {version} is stored. No gateway is running in {folder.path}.")


def _records(problems: list[Problem]) -> list[dict[str, Any]]:
    return [{"path": p.path, "line": p.line, "message": p.message} for p in problems]
