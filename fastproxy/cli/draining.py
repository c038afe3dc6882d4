"""`fastproxy drain` and `undrain`."""

import time
from typing import Annotated

import typer

from fastproxy.cli.admin import Admin, segment
from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, option
from fastproxy.cli.output import print_json
from fastproxy.errors import OperatorError


def drain(
    provider: str,
    wait: Annotated[bool, option("--wait", "Return once its open requests have ended.")] = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Send a provider no new requests. Its open ones finish."""
    admin = Admin(data_dir, url)
    state = admin.call("POST", f"/admin/providers/{segment(provider)}/drain")
    if wait and state["inflight"]:
        typer.echo(f"Waiting for {provider}'s open requests ({state['inflight']})...", err=True)
    while wait and state["inflight"]:
        time.sleep(0.2)
        providers = admin.call("GET", "/admin/fleet")["providers"]
        state = next((each for each in providers if each["name"] == provider), {})
        if not state.get("drained"):
            raise OperatorError(f"{provider} was put back in service or removed meanwhile")
    if json:
        print_json(state)
    else:
        typer.echo(f"{provider} is drained. Open requests: {state['inflight']}.")


def undrain(
    provider: str, data_dir: DataDirOption = None, url: UrlOption = None, json: JsonOption = False
) -> None:
    """Put a drained provider back in service."""
    state = Admin(data_dir, url).call("DELETE", f"/admin/providers/{segment(provider)}/drain")
    if json:
        print_json(state)
    else:
        typer.echo(f"{provider} is back in service.")
