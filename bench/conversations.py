"""Seeded conversations with scripted answers, so that every replay sends the same prompts."""

import random
from dataclasses import dataclass

import orjson

from bench import chat

SCENARIOS = {
    "own": "Conversations with their own openings",
    "shared": "All conversations share one 8 KB system prompt",
    "documents": "Many questions on shared documents, each in one message with its 6 KB document",
}
SHARED_PROMPT_BYTES = 8192
DOCUMENT_BYTES = 6144

_VOCABULARY = (
    "account answer battery bridge budget camera change channel climate company contract country "
    "customer delivery engine evening factory family garden history holiday journey kitchen letter "
    "library machine market meeting message morning network number office package payment picture "
    "problem project question reason record report river school season service station summer "
    "system teacher ticket traffic village weather window winter"
)
_WORDS = _VOCABULARY.split()
# Not fewer: on a CPU, llama.cpp is several times slower on under 64 new tokens.
_QUESTION_WORDS = 60


@dataclass(frozen=True)
class Turn:
    conversation: int
    body: bytes


def script(
    scenario: str, conversations: int, turns: int, seed: int, session_ids: bool = False
) -> list[Turn]:
    """Every request, in the order to send them. Each repeats its conversation so far.

    Of documents, there are as many as `conversations`, with `turns` questions on each.
    """
    chance = random.Random(seed)
    if scenario == "documents":
        return _questions(chance, conversations, turns, session_ids)

    def say(role: str, words: int) -> dict[str, str]:
        return {"role": role, "content": _words(chance, words)}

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
            messages.append(say("user", _QUESTION_WORDS))
            requests.append(_turn(number, messages, session_ids))
            messages.append(say("assistant", 4))
    return requests


def _questions(chance: random.Random, documents: int, each: int, session_ids: bool) -> list[Turn]:
    texts = [_words(chance, DOCUMENT_BYTES)[:DOCUMENT_BYTES] for _ in range(documents)]
    requests = []
    for number, text in enumerate(chance.sample(texts * each, documents * each)):
        content = f"{text}\n\n{_words(chance, _QUESTION_WORDS)}"
        requests.append(_turn(number, [{"role": "user", "content": content}], session_ids))
    return requests


def _words(chance: random.Random, count: int) -> str:
    return " ".join(chance.choices(_WORDS, k=count))


def _turn(conversation: int, messages: list[dict[str, str]], session_ids: bool) -> Turn:
    # With one token an answer, an engine's count of tokens is its count of requests.
    request = {"model": chat.MODEL, "messages": messages, "max_tokens": 1}
    if session_ids:  # random, as vllm-router matches them by prefix
        request["session_params"] = {"session_id": random.Random(conversation).randbytes(16).hex()}
    return Turn(conversation, orjson.dumps(request))
