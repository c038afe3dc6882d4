"""Builds the kernel with the address and undefined-behaviour sanitizers, and fuzzes it."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from tests import needs
from tests.harness.gateway import REPOSITORY

pytestmark = pytest.mark.needs("gcc")

SOURCE = "fastproxy/dialects/request/kernel/tape.pyx"
INPUTS = int(os.environ.get("TEST_KERNEL_INPUTS", 4000))
SANITIZED = ["-shared", "-fPIC", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY, **options)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def c_source(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "tape.c"
    output_of(sys.executable, "-m", "cython", SOURCE, "-o", path)
    return path


@pytest.mark.parametrize("flags", [[], ["-U__SSE2__"]], ids=["vector", "portable"])
def test_the_kernel_agrees_with_python_and_stays_within_its_memory(c_source, tmp_path, flags):
    headers = sysconfig.get_path("include")
    sanitizer = output_of("gcc", "-print-file-name=libasan.so")
    if not (os.path.exists(f"{headers}/Python.h") and os.path.isabs(sanitizer)):
        needs.lacking("Python's C headers and GCC's libasan")
    library = tmp_path / "tape.so"
    output_of("gcc", *SANITIZED, *flags, f"-I{headers}", c_source, "-o", library)

    # With malloc, the sanitizer sees where each of Python's objects ends.
    watched = {"LD_PRELOAD": sanitizer, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-m", "tests.fuzz.kernel", tmp_path, f"seed{flags}", str(INPUTS)]
    readers = json.loads(output_of(*command, env=os.environ | watched))
    assert readers["both"] > INPUTS / 2
    assert readers["neither"] > INPUTS / 10
    assert readers["python"] > INPUTS / 100
