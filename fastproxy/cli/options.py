"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.errors import OperatorError
from fastproxy.state.datadir import DataDir, default_path


def option(flag: str, help: str, *short: str, **settings: Any) -> Any:
    """A flag with an environment variable: --data-dir is FASTPROXY_DATA_DIR."""
    variable = "FASTPROXY_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *short, help=help, envvar=variable, **settings)


def _unless_outranked(context: typer.Context, url: str | None) -> str | None:
    """A typed --data-dir outranks FASTPROXY_URL. Typed flags are processed before variables."""
    sources = (context.get_parameter_source(name) for name in ("data_dir", "url"))
    is_outranked = [each and each.name for each in sources] == ["COMMANDLINE", "ENVIRONMENT"]
    return None if is_outranked else url


ConfigArgument = Annotated[Path, typer.Argument(metavar="FILE", help="YAML or JSON.")]
DataDirOption = Annotated[
    Path | None,
    option("--data-dir", "The gateway's data directory.", show_default="~/.local/state/fastproxy"),
]
UrlOption = Annotated[
    str | None,
    option(
        "--url",
        "The admin port of a gateway elsewhere. Needs FASTPROXY_ADMIN_TOKEN.",
        callback=_unless_outranked,
    ),
]
HooksOption = Annotated[
    list[Path] | None, option("--hooks", "A Python file of hooks. Repeatable.", metavar="FILE")
]
JsonOption = Annotated[bool, option("--json", "Print JSON.")]


def data_dir_at(path: Path | None) -> DataDir:
    return DataDir(path or default_path())


def existing_data_dir(path: Path | None) -> DataDir:
    data_dir = data_dir_at(path)
    if not data_dir.has_store():
        raise OperatorError(f"nothing has been published in {data_dir.path}; check --data-dir")
    return data_dir


def checked_name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise OperatorError(f"a name must be one line of 1 to {MAX_NAME_LENGTH} characters")
    return name
