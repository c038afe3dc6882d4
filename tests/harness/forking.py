"""Starting the real command from a process that has imported it already.

Imports are two thirds of a start, and the tests make hundreds.
"""

import contextlib
import functools
import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

_PRELOADED = ["fastproxy.cli.main", "fastproxy.supervisor.serve", "fastproxy.control.app", "httpx"]
_starting = threading.Lock()


@functools.cache
def _context(python_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*_PRELOADED, __name__])
    # NumPy's threads would not survive a fork.
    with mock.patch.dict(
        os.environ, PYTHONPATH=python_path, OPENBLAS_NUM_THREADS="1", NO_COLOR="1"
    ):
        multiprocessing.forkserver.ensure_running()
    return context


def _run_command(args, env, cwd, stdout, stderr):
    from fastproxy.cli.main import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    sys.argv = ["fastproxy", *args]
    main()


class ForkedCommand:
    """`fastproxy ARGS` in a session of its own, with the part of `Popen` that tests use."""

    def __init__(self, args, env, cwd, stdout, stderr):
        with _starting:
            self._process = _context(env["PYTHONPATH"]).Process(
                target=_run_command, args=(args, env, str(cwd), str(stdout), str(stderr))
            )
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _starting:  # Starting one polls all the others, and a status can be read only once.
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None:
            multiprocessing.connection.wait([self._process.sentinel], timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired("fastproxy", timeout)
        return status

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
