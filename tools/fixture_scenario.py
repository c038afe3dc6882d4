"""What operators and callers do to a gateway whose storage becomes a fixture."""

from typing import Any

from tests.compatibility.stored.surroundings import FIRST_DAY, SECOND_DAY, VARIABLES
from tests.harness.client import bearer
from tests.harness.dialects import ask
from tests.harness.gateway import Gateway
from tests.harness.upstream import Upstream

Json = dict[str, Any]

_PROVIDER = {"base_url": "http://engine.test/v1", "proxy": {"env": "MOCK_URL"}}
# Odd prices, so that costs use their last nano-dollar.
_PRICES = {"input_per_mtok": 0.137, "output_per_mtok": 1.913}
CONFIG: Json = {
    "providers": {
        "engine": _PROVIDER,
        "faulty": _PROVIDER,
        "spare": _PROVIDER,
        "native": {
            **_PROVIDER,
            "dialects": ["responses"],
            "keys": [{"env": "PROVIDER_KEY_1"}, {"env": "PROVIDER_KEY_2"}],
        },
    },
    "models": {
        "small": {"backends": ["engine"], "tier": 1, **_PRICES},
        "broken": {"backends": ["faulty"], **_PRICES},
        "native": {"backends": ["native"], **_PRICES},
        "flat": {"backends": ["engine"], "per_request_usd": 0.25},
        "unpriced": {"backends": ["engine", "spare"]},
    },
    "frontend_models": {
        "chat": {
            "rules": [{"stream": True, "tag": "streamed", "targets": ["small"]}],
            "fallback": ["small"],
        },
        "shaky": {"fallback": ["broken", "small"]},
    },
    "roles": {"all": {"models": ["*"]}},
    "principals": {
        "ada": {"roles": ["all"]},
        "bob": {"roles": ["all"], "key_env": "KEY_BOB"},
        "cleo": {"roles": ["all"], "key_env": "KEY_CLEO", "budget": {"monthly_max_usd": 0.5}},
    },
    "budgets": {"timezone": "Asia/Tokyo"},
    "cache": {"enabled": True},
    "retry": {"max_retries": 0},
}
_DAYS = f"from={FIRST_DAY.date()}&to={SECOND_DAY.date()}"
ROWS = f"/api/stats/requests?{_DAYS}&limit=1000"
BILL = f"/api/stats/usage?{_DAYS}&group_by=day,principal,project,model,provider,tag"
_TOTALS = (
    BILL,
    f"/api/stats/usage?{_DAYS}&group_by=principal",
    *(f"/api/stats/{name}?{_DAYS}" for name in ("models", "policy", "latency", "quality")),
)


class Scenario:
    def __init__(self, mock: Upstream) -> None:
        self._mock = mock
        self._keys: dict[str, str] = {}
        self._responses: dict[str, str] = {}
        self._request_ids: list[str] = []

    def administer(self, gateway: Gateway) -> None:
        def call(method: str, path: str, body: Any = None) -> Any:
            author = {"x-fastproxy-author": "olga"}
            answer = gateway.admin.request(method, f"/admin/{path}", json=body, headers=author)
            return answer.raise_for_status().json()

        call("PUT", "aliases/mistake", "flat")
        call("POST", "snapshots/previous/rollback")
        call("PUT", "aliases/petit-modèle", "small")
        call("POST", "providers/spare/drain")
        spans = {"lasting": None, "expiring": "90d", "expired": "2d", "revoked": None}
        for kind, expires in spans.items():
            minted = call("POST", "keys", {"principal": "ada", "expires": expires})
            self._keys[kind] = minted["key"]
            if kind == "revoked":
                call("DELETE", f"keys/{minted['id']}")

    def use(self, gateway: Gateway) -> None:
        """A row of each kind."""
        ada, bob = bearer(self._keys["lasting"]), bearer(VARIABLES["KEY_BOB"])
        labels = {f"x-fastproxy-{name}": f"a-{name}" for name in ("project", "session", "tool")}
        prompt = f"After request {len(self._request_ids)}"
        answers = [
            gateway.chat(headers=ada | labels, prompt=prompt, stream=True),
            gateway.chat("shaky", headers=bob, prompt=prompt),
            gateway.chat("unpriced", headers=bob, prompt=prompt),
            gateway.chat("unknown", headers=bob),
            *(gateway.chat(headers=ada, prompt=prompt, temperature=0) for _ in range(2)),
            ask(gateway, "responses", prompt, headers=ada, model="native"),
        ]
        assert [each.status_code for each in answers] == [200, 200, 200, 404, 200, 200, 200]
        self._responses[answers[-1].json()["id"]] = self._mock.calls[-1].key
        self._request_ids += [each.headers["x-request-id"] for each in answers]

    def spend_half_a_budget(self, gateway: Gateway, status: int = 200) -> None:
        headers = bearer(VARIABLES["KEY_CLEO"]) | {"x-fastproxy-no-cache": "true"}
        answer = gateway.chat("flat", headers=headers)
        assert answer.status_code == status, answer.text
        self._request_ids.append(answer.headers["x-request-id"])

    def is_all_billed(self, gateway: Gateway) -> bool:
        return bool(gateway.admin.get(BILL).json()["total"]["requests"] == len(self._request_ids))

    def account(self, gateway: Gateway) -> Json:
        """What the gateway says it has, and the secrets that it would not tell."""

        def answers(*paths: str) -> Json:
            return {path: gateway.admin.get(path).raise_for_status().json() for path in paths}

        assert self.is_all_billed(gateway)
        versions = (f"/admin/snapshots/{version}" for version in range(1, 5))
        return {
            "keys": self._keys,
            "responses": self._responses,
            "drained": ["spare"],
            "export": gateway.run("export").stdout,
            "history": answers("/admin/snapshots", *versions),
            "key_list": answers("/admin/keys"),
            "rows": answers(ROWS, f"{ROWS}&result=fallback"),
            "totals": answers(*_TOTALS),
        }
