"""Commands run inside the test's own process, which spares each half a second of imports."""

import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from fastproxy.cli.main import main

from .gateway import environment


def invoke(*args, env=None, status=0):
    """As `gateway.run`, for any command but `serve`. One thread at a time."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        patch.dict(os.environ, environment(env), clear=True),
        patch.object(sys, "argv", ["fastproxy", *map(str, args)]),
        patch.object(sys, "excepthook", sys.excepthook),  # Typer replaces it.
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
    assert ended.value.code == status, stdout + stderr
    return SimpleNamespace(stdout=stdout, stderr=stderr, output=stdout + stderr)


def invoke_on(gateway, *args, **options):
    return invoke(*args, "--data-dir", gateway.data_dir, env=gateway.env, **options)
