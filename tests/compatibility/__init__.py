"""What has been released keeps working, and what it stored still opens.

releases/COMMIT   what that release offered and stored. Written once, and never edited
surface           how what is offered is gathered, from a release and from today's source alike
stored            how what was stored is opened

At each release, from the repository root:

python -m tools.list_surface COMMIT
python -m tools.store_fixtures COMMIT
"""

from pathlib import Path

RELEASES = Path(__file__).parent / "releases"


def releases_with(part):
    found = sorted(each.parent.name for each in RELEASES.glob(f"*/{part}"))
    assert found, f"no release has {part}"
    return found
