"""Today's source still offers everything that a release did."""

import re

import pytest

from tests.harness.gateway import REPOSITORY

from . import RELEASES, releases_with
from .surface import KINDS, broken, gather


def listed(release, kind):
    return (RELEASES / release / "surface" / f"{kind}.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    routes = "\n".join(line for each in releases_with("surface") for line in listed(each, "routes"))
    paths = set(re.findall(r"^client [A-Z]+ (\S+)", routes, re.M))
    return gather(REPOSITORY, tmp_path_factory.mktemp("surface"), paths)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("release", releases_with("surface"))
def test_nothing_released_is_lost(today, release, kind):
    if faults := broken(listed(release, kind), today[kind]):
        pytest.fail("\n".join(faults), pytrace=False)


def test_additions_are_free_unless_old_callers_would_have_to_supply_them():
    released = ["f", "f requires a", "g"]
    assert broken(released, ["f", "g", "h", "h requires b"]) == []
    assert broken(released, ["f", "f requires b"]) == ["missing: g", "new demand: f requires b"]
