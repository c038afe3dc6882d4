"""`fastproxy import`: another gateway's configuration as ours."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from fastproxy.cli.options import ConfigArgument
from fastproxy.cli.output import warn
from fastproxy.config.importers.draft import LOST_SAFEGUARDS
from fastproxy.config.importers.litellm import import_litellm
from fastproxy.config.importers.llmux import import_llmux
from fastproxy.config.loading import read_text
from fastproxy.config.problems import InvalidConfig


class Origin(StrEnum):
    LITELLM = "litellm"
    LLMUX = "llmux"


def import_(
    origin: Annotated[Origin, typer.Argument(metavar="litellm|llmux", help="Whose file it is.")],
    file: ConfigArgument,
) -> None:
    """Print a LiteLLM or llmux configuration as fastproxy's, and list what stays behind."""
    try:
        text = read_text(file)
        if origin is Origin.LLMUX:
            imported = import_llmux(text)
        else:
            imported = import_litellm(text, os.environ, lambda path: read_text(file.parent / path))
    except InvalidConfig as invalid:
        raise InvalidConfig(invalid.problems, str(file)) from None
    typer.echo(imported.as_text().encode(), nl=False)
    for note in imported.other_notes:
        warn(str(note))
    if imported.lost_safeguards:
        typer.echo(f"\n{LOST_SAFEGUARDS}", err=True)
    for note in imported.lost_safeguards:
        warn(str(note))
    typer.echo(f"\n{imported.summary}", err=True)
