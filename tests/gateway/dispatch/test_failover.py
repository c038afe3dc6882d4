"""What the gateway does about each kind of upstream failure."""

import pytest

from tests.harness.client import chat_body, refusal, text_of
from tests.harness.configs import chain, replicas
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS, replace_file
from tests.harness.replies import answer, drop, error, head, reset, respond, script
from tests.harness.waiting import wait_until

QUICK = {"backoff_initial_ms": 1, "backoff_max_ms": 2}
# Any backoff at all would outlast the client's timeout.
ENDLESS = {"backoff_initial_ms": 600_000, "backoff_max_ms": 600_000}

PASSING_FAULTS = {
    **{str(status): error(status) for status in (408, 429, 500, 502, 503, 529)},
    "closed": drop,
    "reset": reset,
    "not HTTP": script(b"220 mail.test ready\r\n\r\n", drop),
    "cut-off body": script(
        head(200, {"content-type": "application/json", "content-length": 500}), b'{"id":', drop
    ),
}

plain_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def keys(tmp_path):
    return [{"file": str(replace_file(tmp_path / key, key))} for key in ("key-1", "key-2")]


def in_order(*upstreams):
    calls = sorted((call.time, each.name) for each in upstreams for call in each.calls)
    return [name for _, name in calls]


@plain_and_streamed
@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_transient_fault_is_retried_and_then_the_next_model_answers(
    serve, upstream, fault, streamed
):
    a, b = upstream(PASSING_FAULTS[fault]), upstream()
    with serve(chain(a, b, retry={"max_retries": 1, **QUICK})).client() as client:
        for _ in range(10):  # earn this worker a retry, whatever earlier tests have spent
            client.post("/v1/chat/completions", json=chat_body(b.name))
        b.calls.clear()
        response = client.post("/v1/chat/completions", json=chat_body(stream=streamed))
    assert text_of(response) == b.name
    assert response.headers["x-fastproxy-policy"] == "fallback"
    assert response.headers["x-fastproxy-served-model"] == b.name
    assert in_order(a, b) == [a.name, a.name, b.name]


def test_a_refused_connection_moves_on(serve, upstream):
    a, b = upstream(down=True), upstream()
    assert text_of(serve(chain(a, b)).chat()) == b.name


def test_other_backends_are_tried_at_once(serve, upstream):
    first_call_fails = iter([error(500), answer("second")])
    backends = [upstream(lambda call: next(first_call_fails)(call)) for _ in range(2)]
    response = serve(replicas(*backends, retry={"max_retries": 1, **ENDLESS})).chat()
    assert text_of(response) == "second"
    assert response.headers["x-fastproxy-policy"] == "allowed"
    assert [len(each.calls) for each in backends] == [1, 1]


def test_one_request_tries_no_more_than_max_backends(launch, upstream):
    fleet = [upstream(error(500)) for _ in range(5)]
    gateway = launch(replicas(*fleet, retry={"max_backends": 2, "max_retries": 1, **QUICK}))
    assert gateway.chat().status_code == 500
    assert sorted(len(each.calls) for each in fleet) == [0, 0, 0, 2, 2]
    assert len(set(in_order(*fleet)[:2])) == 2


def test_two_retries_make_three_calls(launch, upstream):
    a = upstream(error(500, "always"))
    response = launch(chain(a, retry={"max_retries": 2, "backoff_initial_ms": 200})).chat()
    assert (response.status_code, response.json()["error"]["message"]) == (500, "always")
    assert len(a.calls) == 3
    assert a.calls[2].time - a.calls[0].time > 0.02, "there was no backoff"


def test_an_outage_does_not_multiply_the_load(launch, upstream):
    a = upstream(error(500))
    gateway = launch(chain(a, retry={"max_retries": 3, **QUICK}))
    assert {gateway.chat().status_code for _ in range(100)} == {500}
    # About 40 retries, not 300: ten for each worker, and a fifth of the requests.
    assert 20 <= len(a.calls) - 100 <= 60


@plain_and_streamed
def test_the_last_upstreams_own_error_reaches_the_client(serve, upstream, streamed):
    body = b'{"object":"error","message":"queue full","code":503}'
    a, b = upstream(error(500)), upstream(respond(body, 503))
    response = serve(chain(a, b)).chat(stream=streamed)
    assert (response.status_code, response.content) == (503, body)
    assert response.headers["x-fastproxy-policy"] == "rejected"


def test_an_earlier_answer_is_better_than_a_later_silence(serve, upstream):
    a, b = upstream(error(503, "overloaded")), upstream(down=True)
    response = serve(chain(a, b)).chat()
    assert (response.status_code, response.json()["error"]["message"]) == (503, "overloaded")


@plain_and_streamed
def test_502_when_no_upstream_answered(serve, upstream, streamed):
    gateway = serve(chain(upstream(drop), upstream(down=True)))
    assert refusal(gateway.chat(stream=streamed), 502)


@pytest.mark.parametrize("status", [401, 402, 403])
def test_a_refused_key_gives_way_to_the_next_key_then_the_next_model(serve, upstream, keys, status):
    a, b = upstream(error(status), keys=keys), upstream()
    assert text_of(serve(chain(a, b, retry={"max_retries": 2, **ENDLESS})).chat()) == b.name
    assert sorted(call.key for call in a.calls) == ["key-1", "key-2"]


def test_one_revoked_key_of_two_fails_no_request(serve, upstream, keys):
    a = upstream(
        lambda call: (error(401) if call.key == "key-1" else answer("in"))(call), keys=keys
    )
    gateway = serve(chain(a))
    assert {text_of(gateway.chat()) for _ in range(40)} == {"in"}
    assert {call.key for call in a.calls} == {"key-1", "key-2"}


def test_keys_share_the_traffic_by_weight(serve, upstream, keys):
    a = upstream(keys=[keys[0] | {"weight": 4}, keys[1]])
    gateway = serve(chain(a))
    for _ in range(150):
        gateway.chat()
    assert 8 <= [call.key for call in a.calls].count("key-2") <= 55


def test_a_backend_that_lacks_the_model_gets_a_cooldown(serve, upstream):
    a = upstream(error(404, "The model `x` does not exist.", code="model_not_found"))
    b = upstream()
    gateway = serve(chain(a, b, retry={"max_retries": 2, **ENDLESS}))
    assert {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {b.name}
    assert len(a.calls) == 1


def test_a_backend_that_lacks_the_model_gets_a_cooldown_under_every_key(serve, upstream, keys):
    a = upstream(error(404, "The model `x` does not exist.", code="model_not_found"), keys=keys)
    b = upstream()
    gateway = serve(chain(a, b))
    assert {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {b.name}
    assert len(a.calls) == 1


@plain_and_streamed
@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_fault_of_the_request_is_relayed_and_stops(serve, upstream, status, streamed):
    body = b'{"error": "your own fault", "error_type": "validation"}'
    a, b = upstream(respond(body, status)), upstream()
    response = serve(chain(a, b, retry={"max_retries": 2})).chat(stream=streamed)
    assert (response.status_code, response.content) == (status, body)
    assert (len(a.calls), len(b.calls)) == (1, 0)


def test_one_callers_bad_requests_leave_the_upstream_in_service(serve, upstream):
    a, b = upstream(*[error(400)] * 20, answer("in service")), upstream()
    gateway = serve(chain(a, b))
    assert [gateway.chat().status_code for _ in range(20)] == [400] * 20
    assert text_of(gateway.chat()) == "in service"
    assert b.calls == []


def test_retry_after_cools_down_the_backend_for_every_worker(serve, upstream):
    a, b = upstream(error(429, headers={"retry-after": 3}), answer("recovered")), upstream()
    gateway = serve(chain(a, b, retry={"max_retries": 2, **ENDLESS}))
    assert text_of(gateway.chat()) == b.name
    wait_until(lambda: text_of(gateway.chat()) == "recovered", "the cooldown to end", interval=0.03)
    assert a.calls[1].time - a.calls[0].time > 2.95
    assert len(b.calls) >= 10


def test_retry_after_cools_down_only_the_key_that_was_limited(serve, upstream, keys):
    a = upstream(error(429, headers={"retry-after": 60}), answer("other key"), keys=keys)
    gateway = serve(chain(a))
    gateway.chat()
    assert {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {"other key"}
    limited, *later = (call.key for call in a.calls)
    assert limited not in later


def test_when_all_are_in_cooldown_the_client_learns_the_time_left(serve, upstream):
    a = upstream(error(429, headers={"retry-after": 90}))
    b = upstream(error(503, headers={"retry-after": 40}))
    gateway = serve(chain(a, b))
    gateway.chat()
    for _ in range(ENOUGH_FOR_BOTH_WORKERS):
        response = gateway.chat()
        assert refusal(response, 429)
        assert 20 <= int(response.headers["retry-after"]) <= 40
    assert (len(a.calls), len(b.calls)) == (1, 1)


def two_calls_on_one_worker(gateway):
    with gateway.client() as client:
        return [text_of(client.post("/v1/chat/completions", json=chat_body())) for _ in range(2)]


@pytest.mark.parametrize("closing", [drop, reset])
def test_a_keepalive_connection_closed_as_it_is_reused_gets_a_silent_resend(
    serve, upstream, closing
):
    a, b = upstream(answer("first"), closing, answer("resent")), upstream()
    assert two_calls_on_one_worker(serve(chain(a, b))) == ["first", "resent"]
    assert [call.reused for call in a.calls] == [False, True, False]
    assert a.calls[2].body == a.calls[1].body


def test_there_is_only_one_silent_resend(serve, upstream):
    a, b = upstream(answer("first"), drop), upstream()
    assert two_calls_on_one_worker(serve(chain(a, b))) == ["first", b.name]
    assert len(a.calls) == 3


def test_there_is_no_silent_resend_once_a_response_byte_came(serve, upstream):
    a, b = upstream(answer("first"), script(b"H", drop), answer("resent")), upstream()
    assert two_calls_on_one_worker(serve(chain(a, b))) == ["first", b.name]
    assert [call.reused for call in a.calls] == [False, True]
