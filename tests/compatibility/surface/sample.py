"""A gateway with enough switched on to show every header, metric and field."""

from contextlib import closing, contextmanager

from tests.harness.client import bearer
from tests.harness.gateway import Gateway
from tests.harness.replies import answer, error, respond, vllm_metrics
from tests.harness.upstream import Upstream

KEYS = {"ada": "sk-test-ada-0123456789abcdef", "slow": "sk-test-slow-0123456789abcdef"}
ADA, SLOW = map(bearer, KEYS.values())


def _reply(call):
    if not call.path.endswith("/chat/completions"):
        return respond({})(call)
    return (error(500) if call.json["model"] == "broken" else answer("ok"))(call)


def _config(url):
    priced = {"input_per_mtok": 1, "output_per_mtok": 2}
    limits = {"requests_per_minute": 1, "tokens_per_minute": 100_000}
    return {
        "cors": {"origins": ["*"]},
        "providers": {
            "engine": {"base_url": url, "local": True},
            "faulty": {"base_url": url},
            "native": {"base_url": url, "dialects": ["messages", "responses"]},
        },
        "models": {
            "chat": {"backends": ["engine"], "tier": 1, **priced},
            "broken": {"backends": ["faulty"], **priced},
            "native": {"backends": ["native"], **priced},
        },
        "frontend_models": {
            "shaky": {"fallback": ["broken", "chat"]},
            "ruled": {"rules": [{"tag": "all", "targets": ["chat"]}]},
        },
        "roles": {"all": {"models": ["*"]}},
        "principals": {
            "ada": {"roles": ["all"], "key_env": "KEY_ADA"},
            "slow": {"roles": ["all"], "key_env": "KEY_SLOW", "limits": limits},
        },
        "budgets": {"monthly_max_usd": 100},
        "cache": {"enabled": True},
        "retry": {"max_retries": 0},
    }


@contextmanager
def sample_gateway(folder, env):
    env = env | {f"KEY_{name.upper()}": key for name, key in KEYS.items()}
    env["FASTPROXY_ADMIN_TOKEN"] = "test-admin-token-0123456789"
    with closing(Upstream(_reply)) as mock:
        mock.pages["/metrics"] = vllm_metrics(1)
        mock.pages["/v1/models"] = respond({"data": []})
        gateway = Gateway(folder, _config(mock.url), "--access-log", env=env, workers=1)
        try:
            gateway.wait_until_ready()
            for model in ("shaky", "ruled", "unknown"):
                gateway.chat(model, headers=ADA, prompt=model)
            gateway.chat(headers=ADA | {"x-fastproxy-model": "chat"}, stream=True)
            gateway.admin.post("/admin/keys", json={"principal": "ada"})
            yield gateway, mock
        finally:
            gateway.stop()
    assert "Traceback" not in gateway.log, gateway.log
