"""`fastproxy backup`, `restore` and `accept-loss`."""

from pathlib import Path
from typing import Annotated

import typer

from fastproxy.cli.options import DataDirOption, data_dir_at, existing_data_dir
from fastproxy.services.times import timestamp
from fastproxy.state import backup as backups


def backup(
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="A new or empty directory.")],
    data_dir: DataDirOption = None,
) -> None:
    """Copy the configuration's history, the keys and the bill. The gateway may be running."""
    folder = existing_data_dir(data_dir)
    backups.back_up(folder, destination)
    typer.echo(f"Backed up {folder.path} to {destination.absolute()}.")


def restore(
    source: Annotated[Path, typer.Argument(metavar="SRC", help="What `backup` made.")],
    data_dir: DataDirOption = None,
) -> None:
    """Fill a new or empty data directory from a backup."""
    folder = data_dir_at(data_dir)
    manifest = backups.restore(source, folder)
    typer.echo(f"Restored the backup of {timestamp(int(manifest.time))} to {folder.path}.")


def accept_loss(data_dir: DataDirOption = None) -> None:
    """Replace each store that is missing or was emptied with a new, empty one."""
    folder = data_dir_at(data_dir)
    replaced = folder.accept_losses()
    for path in replaced:
        typer.echo(f"{path} starts again, empty.")
    if not replaced:
        typer.echo(f"No store in {folder.path} is missing or emptied.")
