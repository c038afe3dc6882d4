"""A gateway with a package of hooks installed, and a file of them loaded."""

import json
import os
import shutil
from pathlib import Path

from .commands import invoke_on
from .gateway import REPOSITORY, Gateway, replace_file
from .waiting import wait_until

ENTRY_POINTS = """\
[fastproxy.hooks]
acme_guard = acme_hooks:Guard
puppet = acme_hooks:Puppet
not_a_hook = acme_hooks:note
"""
HOOKS_FILE = """\
from fastproxy.hooks import Hook, Refuse


class Closed(Hook):
    async def on_request(self, request):
        raise Refuse(503, "closed for the night")
"""


def install_package(folder):
    """Lays `acme_hooks` out as an installer would. Returns the environment that finds it."""
    site, info = folder / "site", folder / "site" / "acme_hooks-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-hooks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(Path(__file__).with_name("acme_hooks.py"), site)
    return {"PYTHONPATH": f"{REPOSITORY}{os.pathsep}{site}"}


def gateway_with_hooks(folder):
    env = install_package(folder) | {"GOOD_TOKEN": "good-0123456789", "BAD_TOKEN": "bad-0123456789"}
    (folder / "closed.py").write_text(HOOKS_FILE)
    flags = ("--hooks", folder / "closed.py")
    return Gateway(folder, {"anonymous": True}, *flags, env=env, workers=1)


def publish(gateway, config, **options):
    file = replace_file(gateway.config_file, config)
    return invoke_on(gateway, "publish", file, "--force", **options)


def lines_of(file):
    whole = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in whole]


def line_for(file, response):
    """What a hook has written about a request, once it has."""
    wanted = response.headers["x-request-id"]
    return wait_until(lambda: [n for n in lines_of(file) if n["id"] == wanted], "the line")[0]


def row_for(gateway, response):
    def found():
        page = gateway.admin.get("/api/stats/requests", params={"limit": 20}).raise_for_status()
        return [r for r in page.json()["requests"] if r["id"] == response.headers["x-request-id"]]

    return wait_until(found, "the row")[0]
