"""`fastproxy drain` and `undrain`."""

import time
from typing import Annotated, Any

import typer

from fastproxy.cli.admin import Admin, segment
from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, option
from fastproxy.cli.output import print_json
from fastproxy.errors import OperatorError

EndpointOption = Annotated[
    str | None,
    typer.Option("--endpoint", metavar="ADDRESS", help="Only this discovered host:port."),
]


def drain(
    provider: str,
    endpoint: EndpointOption = None,
    wait: Annotated[bool, option("--wait", "Return once its open requests have ended.")] = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Send a provider no new requests. Its open ones finish."""
    admin, label = Admin(data_dir, url), _label(provider, endpoint)
    state = _set_drained(admin, "POST", provider, endpoint)
    if wait and state["inflight"]:
        typer.echo(f"Waiting for {label}'s open requests ({state['inflight']})...", err=True)
    while wait and state["inflight"]:
        time.sleep(0.2)
        providers = admin.call("GET", "/admin/fleet")["providers"]
        state = next((each for each in providers if each["name"] == provider), {})
        if state and endpoint is not None:
            gone = {"address": endpoint, "drained": True, "inflight": 0}
            found = (each for each in state["endpoints"] if each["address"] == endpoint)
            state = {"name": provider} | next(found, gone)
        if not state.get("drained"):
            raise OperatorError(f"{label} was put back in service or removed meanwhile")
    if json:
        print_json(state)
    else:
        typer.echo(f"{label} is drained. Open requests: {state['inflight']}.")


def undrain(
    provider: str,
    endpoint: EndpointOption = None,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Put a drained provider back in service."""
    state = _set_drained(Admin(data_dir, url), "DELETE", provider, endpoint)
    if json:
        print_json(state)
    else:
        typer.echo(f"{_label(provider, endpoint)} is back in service.")


def _set_drained(admin: Admin, method: str, provider: str, endpoint: str | None) -> dict[str, Any]:
    query = {} if endpoint is None else {"endpoint": endpoint}
    return admin.call(method, f"/admin/providers/{segment(provider)}/drain", **query)


def _label(provider: str, endpoint: str | None) -> str:
    return provider if endpoint is None else f"{provider} at {endpoint}"
