"""Installs the peers from PyPI and a compiled fastproxy, each in its own environment in .peers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from bench import command

PEERS_FOLDER = Path(__file__).resolve().parent / ".peers"
# Pinned, so that published figures can be reproduced.
REQUIREMENTS = {
    "vllm-router": "vllm-router==0.1.17",
    "smg": "smg==1.13.0",
    "litellm": "litellm[proxy]==1.108.22",
}
COMPILED = "fastproxy"
"""This checkout as a wheel, in which the request path is compiled."""


def requirement_of(source: Path) -> str:
    return f"{source}[cluster]"


_SOURCES = REQUIREMENTS | {COMPILED: requirement_of(PEERS_FOLDER.parents[1])}


def program(peer: str) -> Path:
    return PEERS_FOLDER / peer / "bin" / peer


def check_installed(peer: str) -> None:
    if not program(peer).exists():
        hint = f"python -m bench.install --peers {peer}"
        raise command.BenchError(f"{peer} is not installed; leave it out, or run: {hint}")


def into(folder: Path, requirement: str) -> None:
    """Make a new environment that holds the requirement."""
    python = str(folder / "bin" / "python")
    if shutil.which("uv"):
        create = ["uv", "venv", "--quiet", "--clear", "--python", sys.executable, str(folder)]
        add = ["uv", "pip", "install", "--quiet", "--python", python, "--refresh-package", COMPILED]
    else:
        create = [sys.executable, "-m", "venv", "--clear", str(folder)]
        add = [python, "-m", "pip", "install", "--quiet"]
    environment = os.environ | {"FASTPROXY_COMPILE": "1"}
    for step in (create, [*add, requirement]):
        if subprocess.run(step, env=environment, check=False).returncode:
            raise command.BenchError(f"could not install {requirement}")


def main(
    peers: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(_SOURCES),
) -> None:
    """Install the peers that come from PyPI. For the rest: apt-get install wrk nginx"""
    for peer in command.choose("peer", peers, list(_SOURCES)):
        command.remarks.print(f"installing {_SOURCES[peer]} in {PEERS_FOLDER / peer}")
        into(PEERS_FOLDER / peer, _SOURCES[peer])


if __name__ == "__main__":
    command.run(main)
