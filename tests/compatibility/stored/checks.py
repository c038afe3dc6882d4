"""Whether a gateway has what `expected`, a release's own account of what it stored, says."""

from ruamel.yaml import YAML

from tests.harness.client import bearer
from tests.harness.commands import invoke_on
from tests.harness.money import code_of
from tests.harness.replies import respond

from .surroundings import VARIABLES


def check_answers(gateway, answers):
    for path, old in answers.items():
        new = gateway.admin.get(path).raise_for_status().json()
        assert _without_additions(new, old) == old, path


def _without_additions(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: _without_additions(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(_without_additions, new, old))
    return new


def check_history(gateway, expected):
    check_answers(gateway, expected["history"])
    exported = invoke_on(gateway, "export").stdout
    load = YAML(typ="safe", pure=True).load
    assert load(exported) == load(expected["export"])


def check_keys(gateway, expected):
    check_answers(gateway, expected["key_list"])
    statuses = {
        kind: gateway.chat(headers=bearer(key)).status_code
        for kind, key in expected["keys"].items()
    }
    assert statuses == {"lasting": 200, "expiring": 200, "expired": 401, "revoked": 401}


def check_drains(gateway, expected):
    drained = [each["name"] for each in gateway.fleet()["providers"] if each["drained"]]
    assert drained == expected["drained"]


def check_spent_budget(gateway):
    refused = gateway.chat("flat", headers=bearer(VARIABLES["KEY_CLEO"]))
    assert code_of(refused) == (402, "budget_exhausted")


def check_stored_responses(gateway, expected, mock):
    owner, other = bearer(expected["keys"]["lasting"]), bearer(VARIABLES["KEY_BOB"])
    for name, provider_key in expected["responses"].items():
        path = f"/v1/responses/{name}"
        mock.pages[path] = respond({"id": name})
        assert code_of(gateway.get(path, headers=other)) == (404, "response_not_found")
        assert gateway.get(path, headers=owner).json() == {"id": name}
        assert {call.key for call in mock.gets if call.path == path} == {provider_key}
