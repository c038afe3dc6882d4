"""The builds of fastproxy that a benchmark can run: this checkout's, or any commit's.

`of_commit("08ae2dc").command` is the `fastproxy` command of that commit.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench import command, install
from bench.command import BenchError
from bench.processes import REPOSITORY

# Appended to the path, so that an installed fastproxy wins over the source beside bench/.
_MINT_KEYS = """
import pathlib, sys
source, data_dir, count = sys.argv[1:]
sys.path.append(source)
from bench.profiles import mint_keys
mint_keys(pathlib.Path(data_dir), int(count), input())
"""


@dataclass(frozen=True)
class Build:
    python: tuple[str, ...]
    source: Path

    @property
    def command(self) -> list[str]:
        return [*self.python, "-m", "fastproxy"]

    def mint_keys(self, data_dir: Path, count: int, ours: str) -> None:
        """With the build's own code, since another commit's store may have another format."""
        arguments = [str(self.source), str(data_dir), str(count)]
        _run("mint keys", [*self.python, "-c", _MINT_KEYS, *arguments], stdin=ours.encode())


def _installed_in(environment: Path, source: Path) -> Build:
    # Without -I, the checkout in the working directory would be imported instead.
    return Build((str(environment / "bin" / "python"), "-I"), source)


CHECKOUT = Build((sys.executable,), REPOSITORY)
COMPILED = _installed_in(install.PEERS_FOLDER / install.COMPILED, REPOSITORY)
"""The checkout as it was when bench.install last ran."""


def default() -> Build:
    return COMPILED if os.environ.get("BENCH_COMPILED") == "1" else CHECKOUT


def commit_id(revision: str) -> str:
    """The short hash of a branch, a tag or anything else by which git names a commit."""
    lookup = ["git", "rev-parse", "--verify", "--short=7", "--end-of-options"]
    found = _run(f"find the commit {revision!r}", [*lookup, f"{revision}^{{commit}}"])
    return found.decode().strip()


def of_commit(revision: str) -> Build:
    """Compiled as bench.install compiles the checkout, the first time that it is asked for."""
    commit = commit_id(revision)
    folder = install.PEERS_FOLDER / f"commit-{commit}"
    source, environment, finished = folder / "source", folder / "venv", folder / "finished"
    if not finished.exists():
        command.remarks.print(f"building commit {commit} in {folder}")
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted build left
        source.mkdir(parents=True)
        archive = _run(f"export {commit}", ["git", "archive", commit])
        _run(f"unpack {commit}", ["tar", "-x", "-C", str(source)], stdin=archive)
        install.into(environment, install.requirement_of(source))
        finished.touch()
    return _installed_in(environment, source)


def _run(purpose: str, argv: list[str], stdin: bytes = b"") -> bytes:
    try:
        done = subprocess.run(argv, cwd=REPOSITORY, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise BenchError(f"can't {purpose}: {argv[0]}: {error.strerror}") from None
    if done.returncode:
        raise BenchError(f"can't {purpose}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
