"""Lists what a release offers, for tests/compatibility. Run as `python -m tools.list_surface`."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tests.compatibility import RELEASES
from tests.compatibility.surface import gather, literals
from tools.checkout import FIRST_RELEASE, checkout, short_name


def main(commit: Annotated[str, typer.Argument()] = FIRST_RELEASE) -> None:
    with checkout(commit) as source, tempfile.TemporaryDirectory() as scratch:
        nodes = literals.parse(source / "fastproxy")
        surface = gather(source, Path(scratch), literals.possible_paths(nodes))
    words = {word for line in surface["headers"] + surface["routes"] for word in line.split()}
    if unseen := literals.header_names(nodes) - words:
        sys.exit(f"nothing in tests/compatibility/surface/headers.py draws out {sorted(unseen)}")
    folder = RELEASES / short_name(commit) / "surface"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, lines in surface.items():
        (folder / f"{kind}.txt").write_text("".join(f"{line}\n" for line in lines))
        print(f"{kind}: {len(lines)}")


if __name__ == "__main__":
    typer.run(main)
