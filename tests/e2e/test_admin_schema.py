"""schemathesis against the admin port's own OpenAPI schema."""

import json
import subprocess
import sys
from pathlib import Path

from .configs import callers, chain
from .gateway import environment


def test_no_generated_request_gets_a_5xx(launch, upstream, tmp_path):
    gateway = launch(chain(upstream(), **callers(tmp_path, app={})), workers=1)
    schema = gateway.admin.get("/openapi.json").json()
    # The gateway would probe whatever address a generated provider had.
    for name in ("Provider", "Config"):
        schema["components"]["schemas"][name] = {"type": "object", "maxProperties": 0}
    (tmp_path / "openapi.json").write_text(json.dumps(schema))
    flags = "--checks not_a_server_error --phases fuzzing --max-examples 8 --seed 1 --no-color"
    result = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"),
            *("--url", gateway.info["admin_url"], *flags.split()),
            *("--header", f"Authorization: Bearer {gateway.admin_token}"),
            *("--suppress-health-check", "all", "--generation-database", "none"),
        ],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-6000:]
