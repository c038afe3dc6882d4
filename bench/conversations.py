"""Seeded conversations with scripted answers, so that every replay sends the same prompts."""

import random
from dataclasses import dataclass

import orjson

from bench import chat

SCENARIOS = {
    "own": "Conversations with their own openings",
    "shared": "All conversations share one 8 KB system prompt",
}
SHARED_PROMPT_BYTES = 8192

_VOCABULARY = (
    "account answer battery bridge budget camera change channel climate company contract country "
    "customer delivery engine evening factory family garden history holiday journey kitchen letter "
    "library machine market meeting message morning network number office package payment picture "
    "problem project question reason record report river school season service station summer "
    "system teacher ticket traffic village weather window winter"
)
_WORDS = _VOCABULARY.split()


@dataclass(frozen=True)
class Turn:
    conversation: int
    body: bytes


def script(
    scenario: str, conversations: int, turns: int, seed: int, session_ids: bool = False
) -> list[Turn]:
    """Every request, in the order to send them. Each repeats its conversation so far."""
    chance = random.Random(seed)

    def say(role: str, words: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(chance.choices(_WORDS, k=words))}

    shared = say("system", SHARED_PROMPT_BYTES)
    shared["content"] = shared["content"][:SHARED_PROMPT_BYTES]
    histories = [
        [shared if scenario == "shared" else say("system", 40)] for _ in range(conversations)
    ]
    requests = []
    for _ in range(turns):
        # In a fixed order, round robin would keep each conversation in place by accident.
        for number in chance.sample(range(conversations), conversations):
            messages = histories[number]
            # Not shorter: on a CPU, llama.cpp is several times slower on under 64 new tokens.
            messages.append(say("user", 60))
            # With one token an answer, an engine's count of tokens is its count of requests.
            request = {"model": chat.MODEL, "messages": messages, "max_tokens": 1}
            if session_ids:  # random, as vllm-router matches them by prefix
                request["session_params"] = {
                    "session_id": random.Random(number).randbytes(16).hex()
                }
            requests.append(Turn(number, orjson.dumps(request)))
            messages.append(say("assistant", 4))
    return requests
