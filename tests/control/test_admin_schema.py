"""schemathesis against the admin port's own OpenAPI schema."""

import json
import subprocess
import sys

from fastproxy.config.editing import SECTIONS
from tests.harness.configs import callers, chain
from tests.harness.gateway import REPOSITORY, environment

# The run is brief, and collecting garbage would take a good part of its time.
SCHEMATHESIS = "import gc; gc.disable(); from schemathesis.cli import schemathesis; schemathesis()"


def test_no_generated_request_gets_a_5xx(launch, upstream, tmp_path):
    gateway = launch(chain(upstream(), **callers(tmp_path, app={})), workers=1)
    schema = gateway.admin.get("/openapi.json").json()
    # The gateway would probe whatever address a generated provider had.
    for name in ("Provider", "Config"):
        schema["components"]["schemas"][name] = {"type": "object", "maxProperties": 0}
    # The same functions read and delete entries of every kind. Only what is PUT differs.
    for kind in {section.replace("_", "-") for section in SECTIONS} - {"models", "principals"}:
        del schema["paths"][f"/admin/{kind}"]
        one = schema["paths"][f"/admin/{kind}/{{id}}"]
        del one["get"], one["delete"]
    (tmp_path / "openapi.json").write_text(json.dumps(schema))
    flags = "--checks not_a_server_error --phases fuzzing --max-examples 8 --seed 1 --no-color"
    result = subprocess.run(
        [
            *(sys.executable, "-c", SCHEMATHESIS, "run", "openapi.json"),
            *("--url", gateway.info["admin_url"], *flags.split()),
            *("--header", f"Authorization: Bearer {gateway.admin_token}"),
            *("--suppress-health-check", "all", "--generation-database", "none"),
        ],
        cwd=tmp_path,
        # Hypothesis keeps its Unicode tables there, which take seconds to build.
        env=environment({"HYPOTHESIS_STORAGE_DIRECTORY": str(REPOSITORY / ".hypothesis")}),
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
