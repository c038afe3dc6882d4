from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import settings

from fastproxy.embedder import minilm
from tests import needs

pytest.register_assert_rewrite("tests.harness")
pytest_plugins = ["tests.harness.fixtures", "tests.harness.browser"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): one of these programs must be on the PATH")
    config.addinivalue_line("markers", "launches: it starts a gateway of its own, which is slow")


def pytest_itemcollected(item):
    if {"launch", "cluster"}.intersection(item.fixturenames):
        item.add_marker("launches")


@pytest.hookimpl(tryfirst=True)  # Before any fixture starts the program.
def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        needs.program(*mark.args)


@pytest.fixture(scope="session")
def model_folder():
    """The built-in embedding model. Downloaded here, so that it counts against no test's wait."""
    try:
        hf_hub_download(minilm.NAME, "onnx/model.onnx")
        return Path(hf_hub_download(minilm.NAME, "tokenizer.json")).parent
    except Exception as error:  # Its HTTP library's errors come through, and have no common base.
        cause = type(error).__name__
    needs.lacking(f"the model {minilm.NAME}, which could not be downloaded ({cause})")
