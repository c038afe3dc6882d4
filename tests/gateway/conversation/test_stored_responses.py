"""A stored response is found again at its backend and key, by its owner alone."""

import pytest

from tests.answers import responses_events, responses_whole
from tests.harness.client import OpenStream, refusal
from tests.harness.configs import callers, chain, replicas
from tests.harness.dialects import PROVIDERS, ask, body_of, fresh, said, says, whole_of
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.money import as_, code_of
from tests.harness.replies import drop, error, hang, respond, stream
from tests.harness.waiting import wait_until

NATIVE = PROVIDERS["responses"]
NOT_FOUND = (404, "response_not_found")


def storing(call):
    says("ok", id=fresh("resp_"))(call)


def make(gateway, headers=None, **fields):
    return whole_of("responses", ask(gateway, "responses", headers=headers, **fields))["id"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_response_stays_with_its_backend_its_key_and_its_owner(
    serve, upstream, tmp_path, streams
):
    keys = [tmp_path / f"key{number}" for number in range(3)]
    for key in keys:
        key.write_text(f"secret-{key.name}")
    mocks = [upstream(storing, keys=[{"file": str(k)} for k in keys], **NATIVE) for _ in range(2)]
    people = callers(tmp_path, ada={}, bob={})
    gateway = serve(replicas(*mocks, model={"policy": "round-robin"}, **people))
    ada, bob = as_("ada"), as_("bob")
    name = make(gateway, ada, stream=streams)
    path = f"/v1/responses/{name}"
    holder, other = sorted(mocks, key=lambda mock: not mock.calls)
    holder.pages[path] = respond({"id": name})

    for _ in range(ENOUGH_FOR_BOTH_WORKERS):
        assert make(gateway, ada, previous_response_id=name) != name
    assert gateway.get(path, headers=ada).json() == {"id": name}
    assert code_of(ask(gateway, "responses", headers=bob, previous_response_id=name)) == NOT_FOUND
    for method in ("GET", "DELETE"):
        assert code_of(gateway.http.request(method, path, headers=bob)) == NOT_FOUND

    holder.script(error(500), respond({"deleted": True}))
    assert ask(gateway, "responses", headers=ada, previous_response_id=name).status_code == 500
    assert gateway.http.delete(path, headers=ada).json() == {"deleted": True}
    assert (holder.calls[-1].method, holder.calls[-1].path) == ("DELETE", path)
    assert code_of(gateway.get(path, headers=ada)) == NOT_FOUND
    calls = [call for call in holder.calls + holder.gets if "/responses" in call.path]
    assert len({call.key for call in calls}) == 1
    assert not other.calls


@pytest.mark.parametrize("ending", [drop, hang])
def test_a_response_whose_stream_was_cut_short_can_still_be_deleted(serve, upstream, ending):
    name = fresh("resp_")
    begun = responses_events(responses_whole([("text", "begun, ended")], name))[:4]
    mock = upstream(stream(*begun, ending), respond({"deleted": True}), **NATIVE)
    gateway, body = serve(chain(mock)), body_of("responses", stream=True)
    with gateway.http.stream("POST", "/v1/responses", json=body) as reply:
        OpenStream(reply).read_until(b"begun")
    wait_until(lambda: gateway.http.delete(f"/v1/responses/{name}").is_success, "its deletion")
    assert mock.calls[-1].method == "DELETE"


def test_a_response_outlives_a_restart(launch, upstream):
    a, b = upstream(storing, **NATIVE), upstream(storing, **NATIVE)
    first = launch(chain(a, b))
    name = make(first)
    first.stop()
    second = launch(chain(b, a), data_dir=first.data_dir)
    assert make(second, previous_response_id=name) != name
    assert (len(a.calls), len(b.calls)) == (2, 0)
    elsewhere = ask(second, "responses", model=b.name, previous_response_id=name)
    assert code_of(elsewhere) == (400, "response_elsewhere")


def test_what_was_not_stored_is_not_found(serve, upstream):
    mock = upstream(storing, **NATIVE)
    gateway = serve(chain(mock))
    for name in (make(gateway, store=False), "resp_unknown", "..%2Fmodels"):
        assert code_of(gateway.get(f"/v1/responses/{name}")) == NOT_FOUND
        assert code_of(ask(gateway, "responses", previous_response_id=name)) == NOT_FOUND
    assert len(mock.calls) == 1


def test_the_bridge_keeps_no_state_and_says_so(serve, upstream):
    engine, native = upstream(says("bridged")), upstream(storing, **NATIVE)
    gateway = serve(chain(engine, native))
    name = make(gateway)
    assert "no state" in refusal(ask(gateway, "responses", previous_response_id=name), 400)
    assert "no state" in refusal(gateway.get(f"/v1/responses/{name}"), 404)
    assert "no state" in refusal(ask(gateway, "responses", store=True, model=engine.name), 400)
    assert said("responses", ask(gateway, "responses", store=True)) == "ok"
    assert len(engine.calls) == 1
