"""A commit's source, apart from the working tree."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.harness.gateway import REPOSITORY, run

FIRST_RELEASE = "08ae2dc"


def short_name(commit: str) -> str:
    return _git("rev-parse", "--short=7", f"{commit}^{{commit}}").decode().strip()


@contextmanager
def checkout(commit: str) -> Iterator[Path]:
    """It runs on the installed dependencies, by way of PYTHONPATH."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=_git("archive", commit), check=True)
        script, env = "import fastproxy; print(fastproxy.__file__)", {"PYTHONPATH": folder}
        found = run("-P", "-c", script, command=["python"], env=env).stdout
        assert found.startswith(folder), f"the installed fastproxy hides that of {commit}"
        yield Path(folder)


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=REPOSITORY)
