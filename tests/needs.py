"""What a test needs beyond Python packages. Without it the test is skipped, or in CI fails."""

import os
import shutil

import pytest


def lacking(what):
    if os.environ.get("TEST_REQUIRE_ALL") == "1":
        pytest.fail(f"needs {what}, and TEST_REQUIRE_ALL forbids skipping", pytrace=False)
    pytest.skip(f"needs {what}")


def program(*names):
    """The path of the first of these that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"{names[0]} on the PATH")
