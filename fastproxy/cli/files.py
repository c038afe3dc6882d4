"""The commands that work on a configuration file: `init`, `check` and `schema`."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import typer

from fastproxy.cli.options import (
    ConfigArgument,
    DataDirOption,
    HooksOption,
    JsonOption,
    data_dir_at,
)
from fastproxy.cli.output import print_json, warn
from fastproxy.config.jsonschema import json_schema
from fastproxy.config.loading import load_file
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.config.schema import Config
from fastproxy.errors import OperatorError
from fastproxy.services.admin import publishing
from fastproxy.services.credentials.checking import missing_credentials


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


def check(
    file: ConfigArgument,
    data_dir: DataDirOption = None,
    hooks: HooksOption = None,
    json: JsonOption = False,
) -> None:
    """Report a file's errors and warnings, without a server."""
    try:
        loaded = load_file(file, publishing.stored_document(data_dir_at(data_dir)))
        hook_warnings = _check_hooks(loaded.config, hooks or [], file)
    except InvalidConfig as invalid:
        if not json:
            raise
        print_json({"valid": False, "errors": _records(invalid.problems), "warnings": []})
        raise typer.Exit(1) from None
    warnings = [*loaded.warnings, *hook_warnings, *missing_credentials(loaded.config)]
    if json:
        print_json({"valid": True, "errors": [], "warnings": _records(warnings)})
        return
    for warning in warnings:
        warn(warning.describe(str(file)))
    config = loaded.config
    typer.echo(
        f"{file} is valid (providers: {len(config.providers)}, models: {len(config.models)}, "
        f"frontend models: {len(config.frontend_models)}, principals: {len(config.principals)})"
    )


def schema() -> None:
    """Print the configuration's JSON Schema, for editors."""
    print_json(json_schema())


def _check_hooks(config: Config, hook_files: list[Path], file: Path) -> list[Problem]:
    """Returns the warnings."""
    # Imported late, so that the other commands start quickly.
    from fastproxy.hooks.building import check_offline
    from fastproxy.hooks.registry import Registry

    registry = Registry()
    registry.load(hook_files)
    errors, warnings = check_offline(config, registry)
    if errors:
        raise InvalidConfig(errors, str(file))
    return warnings


def _records(problems: list[Problem]) -> list[dict[str, Any]]:
    return [{"path": p.path, "line": p.line, "message": p.message} for p in problems]
