"""Fitting a request to a backend: without the fields that it refuses, and within its window."""

from typing import Final

from fastproxy.dialects.answer.wording import Words
from fastproxy.dialects.request.amendment import (
    DISPENSABLE,
    Amendment,
    Settings,
    letters_of,
)
from fastproxy.dialects.request.body import OUTPUT_CAP_FIELDS, Body
from fastproxy.dialects.request.echoes import strings_in, strings_of
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import output_cap
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.routing.catalog import identity_of

REMEMBERED_SECONDS: Final = 3600.0
_LEAST_CAP: Final = 1024
"""With less room than this, a client is better off hearing that its prompt is too long."""


def amendment_for(call: Call, peer: Peer) -> Amendment | None:
    """What is known to need changing before the request is sent. Nearly always nothing."""
    if call.amendments is not None and peer.backend in call.amendments:
        return call.amendments[peer.backend]
    refused, cells = peer.refused_fields, peer.backend_cells
    if cells.has_refused_fields():
        known = _recall(call, _memory_key(call, peer))
        refused = refused.union([n for at, n in enumerate(DISPENSABLE) if known >> at & 1])
    window = cells.window() or peer.context
    cap = _cap_within(call, window) if window else None
    if (not refused and cap is None) or not isinstance(call.body, JsonBody):
        return None
    return Amendment(refused, cap)


def _cap_within(call: Call, window: int) -> int | None:
    try:
        cap = output_cap(call.body)
        # No prompt has more tokens than bytes, which spares most requests the estimate.
        if cap is None or cap + call.body.size <= window or call.facts.prompts > 1:
            return None
        prompt = call.facts.prompt_tokens or 0
    except Refusal:
        return None  # It is for the upstream to say what is wrong.
    room = window - _at_most(prompt)
    # Near the window's end an estimate is too rough, so the upstream's own count is awaited.
    return room if prompt + cap > window and room >= max(window // 8, _LEAST_CAP) else None


def _at_most(estimate: int) -> int:
    """The estimate counts four bytes to a token, and code takes about three."""
    return estimate * 4 // 3


def shows_a_cure(words: Words) -> bool:
    return bool(words.refused_fields() or words.figures())


def amended_after(
    call: Call, peer: Peer, body: Body, tried: Amendment, words: Words
) -> Amendment | None:
    """An amendment that meets an error, if there is one. `body` is in the backend's dialect."""
    before = tried.apply(body, peer.edits)[0]
    cap = Settings(body, before).cap()
    lower = None if cap is None else _cap_by_figures(call, cap, words.figures())
    amendment = Amendment(tried.refused | words.refused_fields(), lower or tried.cap)
    return None if amendment.apply(body, peer.edits)[0] == before else amendment


def _cap_by_figures(call: Call, sent: int, figures: dict[str, int]) -> int | None:
    most = figures["below"] - 1 if "below" in figures else figures.get("most")
    if most is not None:
        return most if 0 < most < sent else None
    window, prompt = figures.get("window"), figures.get("prompt")
    if window is None:
        return None
    if prompt is None and "total" in figures:
        prompt = figures["total"] - figures.get("cap", sent)
    least = max(min(_LEAST_CAP, window // 16), 1)
    if prompt is not None:
        room = window - prompt - 1  # SGLang refuses a request that fills the window exactly.
    else:
        try:
            estimate = call.facts.prompt_tokens or 0
        except Refusal:
            return None
        # Halved, since the estimate may be what has just failed.
        room = max(min(window - _at_most(estimate), sent) // 2, min(window - estimate, least))
    return room if least <= room < sent else None


def refused_for_good(call: Call, peer: Peer, body: Body, words: Words) -> frozenset[str]:
    """The fields that an error says the model never takes, unless the client put that in it."""
    # Only a request that passes without the named fields is believed. The error then came from
    # their values, so those are all that must be read of a large one.
    settings, error = Settings(body, peer.edits), words.text
    values = strings_in([settings.get(name.partition(".")[0]) for name in words.refused_fields()])
    strings = values | (strings_of(call.body) or set())
    said = {match[0] for match in words.on("refused_field")}
    if any(each in string for each in said for string in strings):
        return frozenset()
    quoted = letters_of(" ".join([value for value in values if value in error]))
    sent = Amendment(words.fields("refused_field")).apply(body, peer.edits)[1]
    return frozenset([name for name in sent if letters_of(name) not in quoted])


def remember_refused(call: Call, peer: Peer, fields: frozenset[str]) -> None:
    view, key = call.runtime.view, _memory_key(call, peer)
    known = _recall(call, key) | sum([1 << DISPENSABLE.index(name) for name in fields])
    view.remember_for(key, known, REMEMBERED_SECONDS)
    peer.backend_cells.note_refused_fields(REMEMBERED_SECONDS)


def _recall(call: Call, key: int) -> int:
    """A bit for each of `DISPENSABLE`. A row that is being given to another key reads as noise."""
    known = call.runtime.view.choice(key)
    return 0 if known >> len(DISPENSABLE) else known


def _memory_key(call: Call, peer: Peer) -> int:
    """What a model takes can depend on the endpoint, the API's version and whether it reasons."""
    backend, settings = peer.backend, Settings(call.body, peer.edits)
    model = backend.upstream_model.replace("*", call.facts.wildcard_match)
    version = call.downstream.headers.get("anthropic-version", "")
    asked = str([settings.get(name) for name in ("reasoning_effort", "reasoning", "thinking")])
    reasons = asked != "[None, None, None]" and "'none'" not in asked and "'disabled'" not in asked
    address = peer.address.provider.base_url
    return identity_of(
        repr((backend.provider, address, model, call.endpoint.path, version, reasons))
    )


def as_the_client_knows(changed: list[str], body: Body) -> list[str]:
    """A translation may have given the output cap another name."""
    own = [name for name in OUTPUT_CAP_FIELDS if body.size_of(name)]
    names = [own[0] if own and n in OUTPUT_CAP_FIELDS and n not in own else n for n in changed]
    return list(dict.fromkeys(names))
