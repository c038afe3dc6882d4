"""Prices from the catalog: their fixing into a snapshot, and genai-prices' own sums."""

import json
import random
import sys
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers

from fastproxy.config.loading import load_text
from fastproxy.config.pricelist import context_of, price_of, wildcard_prices
from fastproxy.config.prices import Extras
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.validation import validate
from fastproxy.config.vendors.table import VENDORS
from tests.harness.client import chat_body
from tests.harness.commands import invoke_on
from tests.harness.configs import chain
from tests.harness.gateway import replace_file, run
from tests.harness.money import as_, rows_of
from tests.harness.replies import completion, respond

CATALOG = {provider.id: provider for provider in providers}
SOLD = [
    (name, model.id)
    for name, vendor in VENDORS.items()
    if vendor.catalog and name != "vertex"
    for model in CATALOG[vendor.catalog].models
    if CATALOG[vendor.catalog].find_model(model.id) is model
]


def document_of(models, **provider):
    return {
        "anonymous": True,
        "prices": {"catalog": True},
        "providers": {"p": {"base_url": "http://127.0.0.1:9/v1", "vendor": "openai"} | provider},
        "models": {name: {"backends": ["p"]} | fields for name, fields in models.items()},
    }


def loaded(models, **provider):
    return load_text(json.dumps(document_of(models, **provider)), Path())


def price_in(config, name):
    return price_of(config, name, config.models[name].backends[0])


def seeded_usage(chance, has_output):
    """Counts of every kind, as the gateway and as genai-prices name them."""
    most = chance.choice([0, 50, 5000, 120_000])
    fresh, cached, five, hour, heard, seen = (chance.randint(0, most) for _ in range(6))
    said, spoken, drawn = (chance.randint(0, most // 4) * has_output for _ in range(3))
    extras = Extras()
    extras.cache_write_1h, extras.audio_input, extras.image_input = hour, heard, seen
    extras.audio_output, extras.image_output = spoken, drawn
    extras.web_searches, extras.characters = chance.randint(0, 5), chance.randint(0, 4000)
    extras.seconds = chance.choice([0, 3, 600])
    extras.service_tier = chance.choice([None, None, "priority", "flex", "fast"])
    prompt, output = fresh + cached + five + hour + heard + seen, said + spoken + drawn
    theirs = genai_prices.Usage(
        input_tokens=prompt,
        output_tokens=output,
        cache_read_tokens=cached,
        cache_write_tokens=five + hour,
        cache_write_1h_tokens=hour,
        input_audio_tokens=heard,
        input_image_tokens=seen,
        output_audio_tokens=spoken,
        output_image_tokens=drawn,
        cache_audio_read_tokens=0,
        cache_image_read_tokens=0,
        web_searches=extras.web_searches,
        input_characters=extras.characters,
        audio_seconds=extras.seconds,
        input_audio_seconds=extras.seconds,
    )
    return (prompt, output, cached, five + hour, extras), theirs


@pytest.mark.parametrize("vendor", sorted({vendor for vendor, _ in SOLD}))
def test_the_bill_agrees_with_genai_prices_to_a_millionth(vendor):
    chance = random.Random(vendor)
    names = [model for seller, model in SOLD if seller == vendor]
    names = chance.sample(names, min(len(names), 125))
    config = validate(document_of({name: {} for name in names}, vendor=vendor), Path())
    for name in names:
        price = price_in(config, name)
        if config.prices.fixed[f"{vendor}/{name}"].unbilled:
            continue
        for _ in range(4):
            ours, theirs = seeded_usage(chance, price.output is not None)
            at = datetime.now(UTC).replace(hour=chance.randrange(24), minute=chance.randrange(60))
            tier = ours[-1].service_tier
            expected = genai_prices.calc_price(
                theirs,
                name,
                provider_id=VENDORS[vendor].catalog,
                genai_request_timestamp=at,
                price_context=tier and {"service_tier": tier, "speed": tier},
            )
            billed = price.bill(*ours, at.timestamp()) / 1e9
            assert billed == pytest.approx(float(expected.total_price), abs=1e-6, rel=0), name


@pytest.mark.parametrize("vendor", ["anthropic", "azure", "bedrock", "openai"])
def test_a_wildcard_has_the_price_of_the_name_that_is_filled_in(vendor):
    names = [model for seller, model in SOLD if seller in (vendor, "openai")]
    names += ["GPT-4.1-mini-2025-04-14", "claude-sonnet-4-5-20250929", "unheard-of"]
    config = validate(document_of({name: {} for name in [*names, "*"]}, vendor=vendor), Path())
    prices = wildcard_prices(config, "*", config.models["*"].backends[0])
    assert [name for name in names if prices.price_for(name) != price_in(config, name)] == []


def test_written_prices_win_and_the_catalog_fills_in_the_rest():
    sonnet = {"model": "claude-sonnet-4-5"}
    config = loaded(
        {
            "listed": sonnet,
            "discounted": sonnet | {"input_per_mtok": 1.5, "context": 1000},
            "free": sonnet | {"input_per_mtok": 0, "output_per_mtok": 0},
            "by-the-image": {"price_from": "openai/gpt-image-1", "per_image_usd": 0.17},
            "borrowed": {"price_from": "openai/gpt-4.1-mini"},
        },
        vendor="anthropic",
    ).config

    def usd(name, *tokens):
        return price_in(config, name).bill(*tokens) / 1e9

    assert [usd("listed", 100_000, 1000, 0, 0), usd("listed", 300_000, 0, 0, 0)] == [0.315, 1.8]
    assert [usd("discounted", 100_000, 1000, 0, 0), usd("discounted", 300_000, 0, 0, 0)] == [
        0.165,
        0.9,
    ]
    assert price_in(config, "free").is_free
    assert usd("by-the-image", 50, 4000, 0, 0) == 0
    assert usd("borrowed", 100_000, 0, 0, 0) == 0.04
    assert [context_of(config, name) for name in ("listed", "discounted")] == [200_000, 1000]
    assert not price_in(loaded({"gpt-4.1": {}}, local=True).config, "gpt-4.1").is_known


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"price_from": "openai/nothing"}, "price_from: the catalog has no `openai/nothing`"),
        ({"price_from": "gpt-4.1"}, "price_from: must be a vendor and a model"),
        ({"above": {"input_per_mtok": 1}}, "above.tokens: is required"),
        ({"above": {"tokens": 5, "input": 1}}, "above.input: unknown key"),
        ({"service_tiers": {"fast": -1}}, "service_tiers.fast: must be greater"),
        ({"service_tiers": {"fast": {"input": 1}}}, "service_tiers.fast.input: unknown key"),
    ],
)
def test_a_wrong_price_is_named(fields, complaint):
    with pytest.raises(InvalidConfig, match=complaint):
        loaded({"m": fields})


@pytest.mark.parametrize(
    ("name", "fields", "warning"),
    [
        ("ours", {}, "the catalog does not know it"),
        ("my-whisper", {"input_per_mtok": 1}, "set `per_second_usd`"),
        ("my-dall-e", {"per_request_usd": 1}, "set `per_image_usd`"),
        ("ours", {"input_per_mtok": 1, "prompt_caching": "auto"}, "no price for cache writes"),
        (
            "ours",
            {"input_per_mtok": 1, "set_params": {"service_tier": "priority"}},
            "service_tiers",
        ),
        ("gpt-4.1-mini", {}, None),
        ("whisper-1", {}, None),
    ],
)
def test_check_warns_of_a_kind_of_charge_that_has_no_price(name, fields, warning):
    messages = [each.message for each in loaded({name: fields}).warnings]
    assert [warning in message for message in messages] == [True] * bool(warning)


def test_a_vendor_and_a_budget_are_priced_and_an_upgrade_changes_no_bill_unseen(
    launch, upstream, tmp_path
):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 1000}
    mock = upstream(respond(completion("Hi") | {"usage": usage}))
    run("init", file := tmp_path / "fastproxy.yaml")
    (tmp_path / "app").write_text(as_("app")["authorization"].split()[1])
    text = file.read_text().replace("vendor: openai,", f'vendor: openai, base_url: "{mock.url}",')
    access = f"roles: [everything], key_file: {tmp_path / 'app'}, budget: {{daily_max_usd: 1}}"
    text = text.replace("roles: [everything]", access).replace(
        "http://127.0.0.1:8000/v1", upstream().url
    )
    gateway = launch(text, env={"OPENAI_API_KEY": "sk-test"}, workers=1)

    def cost():
        assert gateway.chat("hosted", headers=as_("app")).is_success
        return rows_of(gateway)[-1]["real_cost_usd"]

    assert cost() == 0.0416
    assert gateway.get("/v1/models/hosted", headers=as_("app")).json()["context_length"] >= 10**6
    assert "catalog openai/gpt-4.1-mini" in invoke_on(gateway, "prices").output
    assert "fixed" not in invoke_on(gateway, "export").output

    # As if an older catalog had been cheaper.
    config = gateway.admin.get("/admin/snapshots/current").json()["config"]
    config["prices"]["fixed"]["openai/gpt-4.1-mini"]["input_per_mtok"] = 0.1
    gateway.admin.post("/admin/snapshots", json=config, params={"file": "old"}).raise_for_status()
    gateway.admin.put("/admin/aliases/other", json="hosted").raise_for_status()
    assert cost() == 0.0116
    shown = invoke_on(gateway, "publish", gateway.config_file, "--force").output
    assert "input_per_mtok: 0.1 -> 0.4" in shown
    assert cost() == 0.0416


def test_serving_leaves_the_catalog_out_of_the_process_that_forks_the_workers(tmp_path):
    file = replace_file(tmp_path / "fastproxy.yaml", document_of({"gpt-4.1": {}}))
    program = f"""
import sys, pathlib
from fastproxy.state.datadir import DataDir
from fastproxy.supervisor import serve, sources
file = pathlib.Path({str(file)!r})
loaded = sources.load_for_serving(file, DataDir(file.parent))
print(*loaded.config.prices.fixed, "genai_prices" in sys.modules)
"""
    assert run("-c", program, command=[sys.executable]).stdout == "openai/gpt-4.1 False\n"


def test_the_ledger_agrees_with_genai_prices_reading_the_same_answers(serve, upstream):
    chance, gpt = random.Random(1), upstream(vendor="openai")
    claude = upstream(vendor="anthropic")
    sellers = {"openai": gpt, "anthropic": claude}
    sold = [(v, m) for v, m in SOLD if v in sellers and m.startswith(("claude", "gpt-4", "gpt-5"))]
    models = {model: {"backends": [sellers[vendor].name]} for vendor, model in sold}
    gateway = serve(chain(gpt, claude, models=models, frontend_models={}, prices={"catalog": True}))
    expected = {}
    for vendor, model in sold:
        fresh, cached, five, hour, said = (chance.randint(1, 150_000) for _ in range(5))
        if vendor == "openai":
            path, flavor, tier = "chat/completions", "chat", chance.choice(["default", "priority"])
            usage = {"prompt_tokens": fresh + cached, "completion_tokens": said}
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
            body = completion("Hi") | {"model": model, "usage": usage, "service_tier": tier}
        else:
            path, flavor, tier = "messages", "default", chance.choice(["standard", "fast"])
            usage = {"input_tokens": fresh, "output_tokens": said, "speed": tier}
            usage |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": five + hour}
            usage["cache_creation"] = {
                "ephemeral_1h_input_tokens": hour,
                "ephemeral_5m_input_tokens": five,
            }
            usage["server_tool_use"] = {"web_search_requests": 2}
            body = {"type": "message", "model": model, "content": [], "usage": usage}
        sellers[vendor].script(respond(body))
        reply = gateway.post(f"/v1/{path}", json=chat_body(model, max_tokens=9))
        read = genai_prices.extract_usage(body, provider_id=vendor, api_flavor=flavor)
        context = {"speed" if vendor == "anthropic" else "service_tier": tier}
        price = genai_prices.calc_price(
            read.usage, model, provider_id=vendor, price_context=context
        )
        expected[reply.headers["x-request-id"]] = float(price.total_price)

    billed = {row["id"]: row["real_cost_usd"] for row in rows_of(gateway) if row["id"] in expected}
    assert len(expected) >= 50
    assert billed == pytest.approx(expected, abs=1e-6, rel=0)
