"""Everything that a program may rely on, as lines of text.

A later release may add lines but lose none. `A requires B` is the other way about: it may go, but
may not be added to an A that has been released.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness.gateway import run

from . import headers, literals, reports, routes
from .sample import sample_gateway
from .schemas import fields

KINDS = ("commands", "python", "config", "routes", "headers", "errors", "metrics", "rows")
REQUIRES = " requires "


def gather(source, folder, client_paths):
    """The lines of each kind. The client port has no schema, so it is asked for `client_paths`."""
    env = {"PYTHONPATH": str(source)}
    with ThreadPoolExecutor(1) as pool:
        script = Path(__file__).with_name("introspection.py")
        inside = pool.submit(run, "-P", script, command=["python"], env=env, cwd=folder)
        schema = json.loads(run("schema", env=env, cwd=folder).stdout)
        with sample_gateway(folder, env) as (gateway, mock):
            found = {
                "config": fields("config", schema, schema),
                "errors": literals.error_codes(literals.parse(source / "fastproxy")),
                "headers": list(headers.headers(gateway, mock)),
                "metrics": list(reports.metrics(gateway)),
                "rows": list(reports.rows(gateway)),
                "routes": [*routes.admin(gateway), *routes.client(gateway, mock, client_paths)],
            }
        found |= json.loads(inside.result().stdout)
    return {kind: sorted(set(found[kind])) for kind in KINDS}


def broken(released, today):
    def binds_old_callers(line):
        subject = line.partition(REQUIRES)[0]
        as_object = f"{subject} takes object"  # A field may gain that form, with needs of its own.
        return subject in released and (as_object in released or as_object not in today)

    lost = [line for line in released if REQUIRES not in line and line not in today]
    added = [line for line in today if REQUIRES in line and line not in released]
    demands = filter(binds_old_callers, added)
    return [f"missing: {line}" for line in lost] + [f"new demand: {line}" for line in demands]
