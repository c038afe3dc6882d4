"""Compiles the request path with mypyc when a wheel is built, if this machine can.

Without a C compiler, with FASTPROXY_COMPILE=0, or in an editable install, the same modules run as
Python. FASTPROXY_COMPILE=1 makes a failure to compile fail the build.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULES = {
    "config": "prices",
    "dialects": "endpoints",
    "dialects/answer": "events usage",
    "dialects/chat": "events",
    "dialects/messages": "events",
    "dialects/request": "body formbody jsonbody prefix prompt texts",
    "dialects/responses": "events",
    "gateway": "accounting call charges outcome peers pipeline worker",
    "gateway/admission": ("authentication budgets rate_limits reading receiving shedding slots"),
    "gateway/dispatch": (
        "amending attempt dispatcher failures outgoing placing plain plan retry_budget "
        "steps timeouts"
    ),
    "gateway/response": "events relay translating writer",
    "gateway/server": "backlog buffers downstream intake nobody",
    "routing": "blocks callers catalog costs decide eligibility fleet table view",
    "routing/auto": "orders selector",
    "routing/balancing": "affinity backends policies status",
    "routing/content": "keywords policy privacy",
    "routing/rules": "chains conditions",
    "services/budgets": "calendar end_user_limits end_users payers",
    "services/placement": "outbox placer",
    "services/snapshot": "live",
    "state": "accounts activity caches cells end_users engines leases locks prefixes speeds spool",
    "upstream": "connection",
}

# The dependencies are not installed here, so their types are unknown and are not checked.
_SETUP = """
import sys
from mypyc.build import mypycify
from setuptools import setup

jobs, level, *paths = sys.argv[1:]
flags = ["--ignore-missing-imports", "--no-site-packages", "--follow-imports=silent"]
extensions = mypycify(
    flags + paths, opt_level=level, debug_level="0", group_name="fastproxy._compiled"
)
setup(packages=[], ext_modules=extensions, script_args=["build_ext", "--inplace", "-j", jobs])
"""


class CompileRequestPath(BuildHookInterface):
    def initialize(self, version, build_data):
        wish = os.environ.get("FASTPROXY_COMPILE")
        compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()[0]
        if version == "editable" or wish == "0" or not (wish == "1" or shutil.which(compiler)):
            return
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        shutil.copytree(Path(self.root, "fastproxy"), folder / "fastproxy")
        paths = [f"fastproxy/{at}/{name}.py" for at in MODULES for name in MODULES[at].split()]
        level = os.environ.get("FASTPROXY_COMPILE_LEVEL", "2")
        command = [sys.executable, "-c", _SETUP, str(os.cpu_count() or 1), level, *paths]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = (done.stdout + done.stderr)[-4000:]
            if wish == "1":
                raise RuntimeError(f"compiling failed:\n{cause}")
            self.app.display_warning(f"compiling failed, so all of it stays Python:\n{cause}")
            return
        for library in (folder / "fastproxy").rglob("*.so"):
            build_data["force_include"][str(library)] = str(library.relative_to(folder))
        build_data["pure_python"], build_data["infer_tag"] = False, True
