"""Random conversations in each dialect, whose turns go to one strict provider and then another."""

import itertools
import json
import random
import re

import pytest

from tests.answers import EVENTS, WHOLE
from tests.harness import strict
from tests.harness.agent import Agent
from tests.harness.dialects import PATHS, dialect_of, refuses, whole_of
from tests.harness.replies import respond, stream

PROVIDERS = [*strict.chat.VENDORS, "anthropic", "responses"]
TURNS = 5
LONG_NAME = "mcp__a_server_with_a_long_name__" + "and_a_tool_" * 6 + "too"
IDS = {
    "llamacpp": lambda serial, at: f"functions.look:{at}",  # As Kimi's, which repeat in each turn.
    "mistral": lambda serial, at: f"m{serial:08}",
    "anthropic": lambda serial, at: f"toolu_{serial:024}",
    "openrouter": lambda serial, at: f"tool_{'x' * 40}_{serial}",
}
_numbers = itertools.count()


def words(kind):
    return f"<{kind} {next(_numbers)}>"


class Provider:
    """It refuses what its vendor would, and otherwise says the parts that it is given."""

    def __init__(self, name):
        self.name, self.parts, self.requests = name, [], []

    def __call__(self, call):
        dialect, request = dialect_of(call), call.json
        self.requests.append(request)
        rules = "openai" if (self.name, dialect) == ("responses", "chat") else self.name
        if problems := strict.problems(rules, request):
            return refuses(400, f"{self.name}: {'; '.join(problems)}")(call)
        whole = WHOLE[dialect]([self._own(part, at, request) for at, part in enumerate(self.parts)])
        return (
            stream(*EVENTS[dialect](whole))(call) if request.get("stream") else respond(whole)(call)
        )

    def _own(self, part, at, request):
        serial = next(_numbers)
        if part[0] == "thinking":
            mark = strict.anthropic.SIGNATURE if self.name == "anthropic" else "openai"
            return *part, f"{mark}{serial}"
        if part[0] == "call":
            tool = request["tools"][part[1]]
            call_id = IDS.get(self.name, lambda serial, at: f"call_{serial}")(serial, at)
            return "call", call_id, tool.get("function", tool)["name"], part[2]
        return part


def provider_fields(name, mock):
    dialects = {} if name in ("anthropic", "responses") else {"dialects": ["chat"]}
    return mock.provider | {"vendor": "openai" if name == "responses" else name} | dialects


def converse(gateway, caller, pair, rng):
    # A chat client's own names and ids pass through, so they must be legal there.
    names = ["look", "run-it" if caller == "chat" else LONG_NAME]
    agent, said, calls = Agent(caller, names), [], []
    for turn in range(TURNS):
        provider = pair[turn % 2] if turn < 3 else rng.choice(pair)
        pairs = [(call, words("result")) for call in calls]
        said += [text for _, text in pairs]
        in_any_order = rng.sample(pairs, len(pairs)) if caller != "chat" else pairs
        agent.give_results([(call[0], text, rng.random() < 0.2) for call, text in in_any_order])
        if not calls or (caller != "chat" and rng.random() < 0.3):
            agent.say(text := words("question"), rng.random() < 0.2)
            said.append(text)

        asked = [("call", rng.randrange(2), {"a": words("call")}) for _ in range(rng.randrange(4))]
        text = words("text") if not asked or rng.random() < 0.5 else ""
        thinking = [("thinking", "Hm.")] * (rng.random() < 0.5)
        provider.parts = [*thinking, *[("text", text)] * bool(text), *asked]
        request = agent.request(model=provider.name, stream=rng.random() < 0.5)
        heard, calls = agent.hear(whole_of(caller, gateway.post(PATHS[caller], json=request)))

        sent = provider.requests[-1]
        found = re.findall(r"<\w+ \d+>", json.dumps(sent))
        is_chat = caller != "chat" and "system" not in sent and "input" not in sent
        assert found == said if is_chat else sorted(found) == sorted(said)
        assert [w for w in found if "result" not in w] == [w for w in said if "result" not in w]
        assert (heard, [call[1:] for call in calls]) == (text, [(names[c[1]], c[2]) for c in asked])
        said += [*[text] * bool(text), *(call[2]["a"] for call in asked)]
        yield provider, sent


@pytest.mark.parametrize("caller", PATHS)
def test_no_turn_is_refused_and_nothing_is_lost_or_reordered(serve, upstream, caller):
    providers = [Provider(name) for name in PROVIDERS]
    config = {
        "anonymous": True,
        "providers": {each.name: provider_fields(each.name, upstream(each)) for each in providers},
        "models": {each.name: {"backends": [each.name]} for each in providers},
    }
    gateway = serve(config)
    for seed, pair in enumerate(itertools.combinations(providers, 2)):
        rng, earlier = random.Random(f"{caller}{seed}"), {}
        for provider, sent in converse(gateway, caller, rng.sample(pair, 2), rng):
            turns = sent.get("messages") or sent["input"]
            before = earlier.get(provider, [])
            assert turns[: len(before)] == before, "the prefix has changed"
            earlier[provider] = turns
