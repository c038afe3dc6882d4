"""The compiled rules against a plain, slow reading of docs/reference/rules.md, on random input."""

import math
import random
from datetime import UTC, datetime, timedelta, timezone
from fnmatch import fnmatchcase
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from fastproxy.config.validation import validate
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.decide import decide
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import DRAINED, HEALTHY, UNHEALTHY
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import View

PROVIDERS, MODELS, POOLS = ["p0", "p1", "p2"], ["m0", "m1", "m2", "m3"], ["pool0", "pool1"]
FRONTENDS, ROLES, PRINCIPALS = ["f0", "f1", "f2"], ["r0", "r1", "r2"], ["u0", "u1", "u2"]
NUMBERS = [0, 1, 99, 100, 101, 1000]
TIMES = ["00:00", "02:30", "09:00", "09:01", "22:00", "23:59"]
# Berlin's clocks go forward at 01:00 UTC on this day, a Sunday.
MOMENT = datetime(2030, 3, 31, tzinfo=UTC)


def some(rng, choices, least=1):
    return rng.sample(choices, rng.randint(least, min(3, len(choices))))


def random_rule(rng, later_frontends):
    rule = {}
    for quantity in ("prompt_tokens", "max_tokens", "request_cost_micros"):
        low, high = sorted(rng.choices(NUMBERS, k=2))
        rule |= {f"min_{quantity}": low, f"max_{quantity}": high}
    after, before = rng.sample(TIMES, 2)
    rule |= {
        "principals": some(rng, PRINCIPALS),
        "roles": some(rng, ROLES),
        "stream": rng.random() < 0.5,
        "headers": {name: rng.choice("ab") for name in some(rng, ["X-One", "x-two"])},
        "after": after,
        "before": before,
        "days": some(rng, [1, 2, 6, 7]),
        "position": rng.randint(0, 5),
    }
    rule = {field: value for field, value in rule.items() if rng.random() < 0.15}
    rule |= rng.choice([{}, {"timezone": "Europe/Berlin"}, {"utc_offset_minutes": -330}])
    rule |= rng.choice([{}, {"tag": f"t{rng.randrange(9)}"}])
    action = rng.random()
    if action < 0.15:
        return rule | {"action": "deny", "deny_status": rng.choice([402, 451])}
    if action < 0.4:
        return rule | {"action": "jump", "jump_to": rng.choice([*later_frontends, "deleted"])}
    ceiling = rng.choice([{}, {"max_inflight_per_backend": rng.randint(1, 3)}])
    return rule | {"targets": some(rng, MODELS + POOLS)} | ceiling


def random_document(rng):
    def model():
        price = {"input_per_mtok": rng.choice([0, 0.5, 1]), "output_per_mtok": rng.choice([0.1, 2])}
        window = rng.choice([{}, {"context": 100}])
        return {"backends": some(rng, PROVIDERS)} | rng.choice([{}, price]) | window

    def role():
        lists = rng.choice([{}, {}, {"frontend_models": some(rng, FRONTENDS)}])
        return {"models": some(rng, [*MODELS, "m*", "*"]), "direct": rng.random() < 0.9} | lists

    return {
        "providers": {
            p: {"base_url": "http://x/v1", "enabled": rng.random() < 0.9} for p in PROVIDERS
        },
        "models": {name: model() for name in MODELS},
        "pools": {name: {"policy": "round-robin", "members": some(rng, MODELS)} for name in POOLS},
        "frontend_models": {
            name: {
                "rules": [random_rule(rng, FRONTENDS[at + 1 :]) for _ in range(rng.randint(0, 5))],
                "fallback": some(rng, MODELS + POOLS, least=0),
            }
            for at, name in enumerate(FRONTENDS)
        },
        "roles": {name: role() for name in ROLES},
        "principals": {name: {"roles": some(rng, ROLES)} for name in PRINCIPALS},
    }


def random_request(rng):
    minutes = rng.choice([-1, 0, 59, 60, 90, 150, 420, 540, 541, 870, 1200, 1320, 1439])
    return {
        "model": rng.choice(FRONTENDS * 4 + MODELS + POOLS),
        "principal": rng.choice(PRINCIPALS),
        "stream": rng.random() < 0.5,
        "headers": {name: rng.choice("ab") for name in some(rng, ["x-one", "x-two"], least=0)},
        "prompt_tokens": rng.choice([None, *NUMBERS]),
        "max_tokens": rng.choice([None, *NUMBERS]),
        "at": MOMENT
        + timedelta(days=rng.randint(-1, 2), minutes=minutes, seconds=rng.choice([0, 59])),
        "loads": {name: rng.randint(0, 3) for name in PROVIDERS},
        "standings": {p: rng.choice([HEALTHY] * 6 + [UNHEALTHY, DRAINED]) for p in PROVIDERS},
    }


class PlainReading:
    def __init__(self, document, request):
        self.doc, self.request = document, request
        self.role_names = document["principals"][request["principal"]]["roles"]
        self.roles = [document["roles"][name] for name in self.role_names]

    def outcome(self):
        """Route, tag, chain and the status of a refusal."""
        name = self.request["model"]
        if name not in FRONTENDS:
            if not all(role["direct"] for role in self.roles):
                return None, None, [], 403
            return "direct", None, *self.chain([name], None)
        lists = [role["frontend_models"] for role in self.roles if "frontend_models" in role]
        if lists and not any(name in names for names in lists):
            return None, None, [], 403
        path, tag = [], None
        while True:
            frontend = self.doc["frontend_models"][name]
            written = list(enumerate(frontend["rules"]))
            rules = [rule for _, rule in sorted(written, key=lambda w: w[1].get("position", w[0]))]
            index = next((at for at, rule in enumerate(rules) if self.holds(rule)), None)
            if index is None:
                return ">".join([*path, "default"]), tag, *self.chain(frontend["fallback"], None)
            rule = rules[index]
            tag = rule.get("tag", tag)
            route = ">".join([*path, f"rule:{index}"])
            if rule.get("action") == "deny":
                return route, tag, [], rule["deny_status"]
            if rule.get("action") != "jump":
                return (
                    route,
                    tag,
                    *self.chain(rule["targets"], rule.get("max_inflight_per_backend")),
                )
            name = rule["jump_to"]
            path.append(f"jump:{name}")

    def holds(self, rule):
        request = self.request
        zone = timezone(timedelta(minutes=rule.get("utc_offset_minutes", 0)))
        local = request["at"].astimezone(ZoneInfo(rule["timezone"]) if "timezone" in rule else zone)
        clock = local.strftime("%H:%M")
        after, before = rule.get("after", "00:00"), rule.get("before", "00:00")
        values = request | {"request_cost_micros": self.cost()}
        tests = [
            rule.get("jump_to") != "deleted",
            request["principal"] in rule.get("principals", PRINCIPALS),
            set(self.role_names) & set(rule.get("roles", ROLES)),
            rule.get("stream", request["stream"]) == request["stream"],
            all(request["headers"].get(k.lower()) == v for k, v in rule.get("headers", {}).items()),
            local.isoweekday() in rule.get("days", range(8)),
            after <= clock < before if after < before else clock >= after or clock < before,
        ]
        for quantity in ("prompt_tokens", "max_tokens", "request_cost_micros"):
            if f"min_{quantity}" in rule or f"max_{quantity}" in rule:
                low, high = rule.get(f"min_{quantity}", 0), rule.get(f"max_{quantity}", math.inf)
                tests.append(values[quantity] is not None and low <= values[quantity] <= high)
        if ceiling := rule.get("max_inflight_per_backend"):
            models = self.expanded(rule["targets"])
            models = [model for model in models if self.granted(model)] or models
            tests.append(any(self.has_room(model, ceiling) for model in models))
        return all(tests)

    def cost(self):
        def reach(name):
            frontend = self.doc["frontend_models"].get(name, {"rules": [], "fallback": []})
            found = self.expanded(frontend["fallback"])
            for rule in frontend["rules"]:
                found += self.expanded(rule.get("targets", [])) + (
                    reach(rule["jump_to"]) if "jump_to" in rule else []
                )
            return found

        prompt, output = self.request["prompt_tokens"], self.request["max_tokens"]
        priced = [self.doc["models"][name] for name in reach(self.request["model"])]
        priced = [model for model in priced if "input_per_mtok" in model]
        if prompt is None or not priced:
            return None
        output = math.ceil(prompt / 2) if output is None else output
        return min(
            math.ceil(
                prompt * Fraction(str(m["input_per_mtok"]))
                + output * Fraction(str(m["output_per_mtok"]))
            )
            for m in priced
        )

    def chain(self, targets, ceiling):
        models = list(dict.fromkeys(self.expanded(targets)))
        granted = [model for model in models if self.granted(model)]
        chain = [model for model in granted if set(self.healths(model).values()) - {DRAINED}]
        chain = [model for model in chain if ceiling is None or self.has_room(model, ceiling)]
        small = [
            m
            for m in chain
            if (self.request["prompt_tokens"] or 0) > self.doc["models"][m].get("context", math.inf)
        ]
        sick = [m for m in chain if HEALTHY not in self.healths(m).values() and m not in small]
        chain = [model for model in chain if model not in sick + small] + sick + small
        return chain, None if chain else 403 if models and not granted else 503

    def expanded(self, targets):
        pools = self.doc["pools"]
        return [
            m for name in targets for m in (pools[name]["members"] if name in pools else [name])
        ]

    def granted(self, model):
        return any(fnmatchcase(model, pattern) for role in self.roles for pattern in role["models"])

    def healths(self, model):
        providers = self.doc["models"][model]["backends"]
        return {
            p: self.request["standings"][p]
            for p in providers
            if self.doc["providers"][p]["enabled"]
        }

    def has_room(self, model, ceiling):
        healths = self.healths(model).items()
        return any(s == HEALTHY and self.request["loads"][p] < ceiling for p, s in healths)


class Fleet(View):
    def __init__(self, table, request):
        super().__init__(table)
        self.load = lambda backend: request["loads"][backend.provider]
        self.health = lambda backend: request["standings"][backend.provider]


@pytest.mark.parametrize("seed", range(4))
def test_compiled_rules_decide_as_the_plain_reading_does(seed):
    rng = random.Random(seed)
    kinds = set()
    for _ in range(100):
        document = random_document(rng)
        config = validate(document, Path(), stored=document)
        table = compile_table(config, [p for p in PROVIDERS if config.providers[p].enabled])
        for _ in range(40):
            request = random_request(rng)
            facts = Facts(
                table.callers[request["principal"]],
                request["model"],
                request["stream"],
                request["headers"],
            )
            facts.assume(
                prompt_tokens=request["prompt_tokens"],
                max_tokens=request["max_tokens"],
                now=request["at"].timestamp(),
            )
            decision = decide(facts, Fleet(table, request), rng.choice([None, Trace()]))
            status = decision.refusal and decision.refusal.status
            found = decision.route, decision.tag, [model.name for model in decision.chain], status
            assert found == PlainReading(document, request).outcome(), (document, request)
            kinds.add((str(decision.route).partition(":")[0], status))
    assert kinds >= {
        ("rule", None),
        ("rule", 451),
        ("jump", None),
        ("default", 503),
        ("direct", 403),
    }
