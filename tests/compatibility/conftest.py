from contextlib import closing

import pytest

pytest.register_assert_rewrite(f"{__package__}.stored.checks")

from .stored.surroundings import start_upstream  # noqa: E402


@pytest.fixture(scope="module")
def mock():
    with closing(start_upstream()) as started:
        yield started
