"""Reading context windows from what an engine says of its models."""

from typing import Any

import orjson


def read_windows(listing: bytes) -> dict[str, int]:
    """From /v1/models: each model's window, or 0 where none is given."""
    cards = _field(_parsed(listing), "data")
    windows = {}
    for card in cards if isinstance(cards, list) else ():
        if isinstance(name := _field(card, "id"), str):
            # llama.cpp's n_ctx_train is what the model could do, not what this server allows.
            told = (_field(card, "max_model_len"), _field(_field(card, "meta"), "n_ctx"))
            windows[name] = next(filter(None, map(_tokens, told)), 0)
    return windows


def window_of(windows: dict[str, int], upstream_model: str) -> int:
    """An engine with a single model serves that one, whatever it is called."""
    return next(iter(windows.values())) if len(windows) == 1 else windows.get(upstream_model, 0)


def read_tgi_window(info: bytes) -> int:
    return _tokens(_field(_parsed(info), "max_total_tokens"))


def _parsed(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return None


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _tokens(value: Any) -> int:
    return value if type(value) is int and 0 < value < 2**40 else 0
