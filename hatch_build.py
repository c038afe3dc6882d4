"""Compiles the request path with mypyc and Cython when a wheel is built, if this machine can.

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
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULES = {
    "": "batching",
    "config": "prices",
    "dialects": "endpoints signatures",
    "dialects/answer": "events sse usage usage_search",
    "dialects/chat": "events",
    "dialects/messages": "events",
    "dialects/request": "body formbody jsonbody prefix prompt texts vocabulary",
    "dialects/responses": "events",
    "gateway": "accounting call charges outcome peers pipeline runtime spooling worker",
    "gateway/admission": "authentication budgets rate_limits reading receiving shedding slots",
    "gateway/dispatch": (
        "amending attempt dispatcher failures outgoing placing plain plan retry_budget "
        "steps timeouts"
    ),
    "gateway/response": "events relay translating writer",
    "gateway/server": "backlog buffers downstream intake null_downstream",
    "routing": "blocks callers catalog costs decide eligibility facts fleet table view",
    "routing/auto": "orders selector",
    "routing/balancing": "affinity backends policies status",
    "routing/content": "keywords policy privacy",
    "routing/rules": "chains clock conditions",
    "services/budgets": "calendar end_user_limits end_users payers",
    "services/inference": "facts large",
    "services/placement": "outbox placer",
    "services/replay": "recorded router",
    "services/snapshot": "compiled live",
    "state": (
        "accounts activity caches cells counters end_users engines frames leases mutex prefixes "
        "speeds spool"
    ),
    "state/ledger": "blocks callers charges tallies",
    "upstream": "connection pacing",
}

# The dependencies are not installed here, so their types are unknown and are not checked.
_SETUP = """
import sys
from Cython.Build import cythonize
from mypyc.build import mypycify
from setuptools import setup

jobs, level, is_gcc, *paths = sys.argv[1:]
flags = ["--ignore-missing-imports", "--no-site-packages", "--follow-imports=silent"]
extensions = mypycify(
    flags + paths, opt_level=level, debug_level="0", group_name="fastproxy._compiled"
)
if is_gcc == "True" and level != "0":
    # All modules are one C file, which GCC then compiles in parts, on every core.
    extensions[0].extra_compile_args.append(f"-flto={jobs}")
    extensions[0].extra_link_args.append(f"-flto={jobs}")
[kernel] = cythonize("fastproxy/dialects/request/kernel/tape.pyx", quiet=True)
kernel.extra_compile_args += ["-O2", "-g0"]
extensions.append(kernel)
setup(packages=[], ext_modules=extensions, script_args=["build_ext", "--inplace", "-j", jobs])
"""


def _is_gcc(compiler: str) -> bool:
    if not shutil.which(compiler):
        return False
    version = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False)
    return "Free Software Foundation" in version.stdout


class CompileRequestPath(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        wish = os.environ.get("FASTPROXY_COMPILE")
        compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()[0]
        if version == "editable" or wish == "0" or not (wish == "1" or shutil.which(compiler)):
            return
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        shutil.copytree(Path(self.root, "fastproxy"), folder / "fastproxy")
        paths = [
            str(Path("fastproxy", at, f"{name}.py"))
            for at in MODULES
            for name in MODULES[at].split()
        ]
        level = os.environ.get("FASTPROXY_COMPILE_LEVEL", "2")
        jobs = str(os.cpu_count() or 1)
        command = [sys.executable, "-c", _SETUP, jobs, level, str(_is_gcc(compiler)), *paths]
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
