"""Installs the peers that come from PyPI, each in an environment of its own under bench/.peers."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from bench import command

PEERS_FOLDER = Path(__file__).resolve().parent / ".peers"
# Pinned, so that published figures can be reproduced.
REQUIREMENTS = {"vllm-router": "vllm-router==0.1.17", "litellm": "litellm[proxy]==1.108.22"}


def program(peer: str) -> Path:
    return PEERS_FOLDER / peer / "bin" / peer


def _install(peer: str) -> None:
    folder = PEERS_FOLDER / peer
    python = str(folder / "bin" / "python")
    if shutil.which("uv"):
        create = ["uv", "venv", "--quiet", "--clear", "--python", sys.executable, str(folder)]
        add = ["uv", "pip", "install", "--quiet", "--python", python, REQUIREMENTS[peer]]
    else:
        create = [sys.executable, "-m", "venv", "--clear", str(folder)]
        add = [python, "-m", "pip", "install", "--quiet", REQUIREMENTS[peer]]
    for step in (create, add):
        if subprocess.run(step, check=False).returncode:
            raise command.BenchError(f"could not install {REQUIREMENTS[peer]}")


def main(
    peers: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(REQUIREMENTS),
) -> None:
    """Install the peers that come from PyPI. For the rest: apt-get install wrk nginx"""
    for peer in command.choose("peer", peers, list(REQUIREMENTS)):
        command.remarks.print(f"installing {REQUIREMENTS[peer]} in {PEERS_FOLDER / peer}")
        _install(peer)


if __name__ == "__main__":
    command.run(main)
