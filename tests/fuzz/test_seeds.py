import pytest

from tests.fuzz import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_on_its_seeds_and_sees_the_same_twice(name):
    target, seeds = TARGETS[name]
    seen = list(map(target, seeds))
    assert any(seen)
    assert seen == list(map(target, seeds))
