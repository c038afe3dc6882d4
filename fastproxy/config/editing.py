"""Changes to one entry or one rule of a stored configuration. Each edits its argument."""

from typing import Any

from fastproxy.config.problems import suggestion
from fastproxy.config.schema import Document
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.errors import Refusal

SECTIONS = (
    *("providers", "models", "pools", "frontend_models", "aliases", "roles", "principals"),
    *("projects", "prompt_classes"),
)
"""The sections whose entries have names."""

Rules = list[dict[str, Any]]


def find_entry(document: Document, section: str, name: str) -> Any:
    entries = document.get(section, {})
    if name not in entries:
        shown = name[:MAX_NAME_LENGTH]
        message = f"`{shown}` is not in {section}{suggestion(shown, entries)}"
        raise Refusal(404, "not_found", message)
    return entries[name]


def put_entry(document: Document, section: str, name: str, entry: Any) -> None:
    if entry is None:  # More likely a script's failed look-up than a wish for the defaults.
        raise Refusal(400, "invalid_field", "body: must not be null; {} is an empty entry")
    is_stray = name.endswith("/") or (section == "frontend_models" and name.endswith("/rules"))
    if is_stray and name not in document.get(section, ()):
        shown = name[:MAX_NAME_LENGTH]
        message = f"`{shown}` looks like a mistaken path; PUT takes an entry's name and no more"
        raise Refusal(400, "invalid_field", message, param="id")
    if section == "aliases" and isinstance(entry, dict) and list(entry) == ["model"]:
        entry = entry["model"]
    document.setdefault(section, {})[name] = entry


def delete_entry(document: Document, section: str, name: str) -> None:
    find_entry(document, section, name)
    del document[section][name]


def insert_rule(document: Document, frontend: str, rule: dict[str, Any]) -> int:
    """Inserts a rule at its `position` or else last, moving others down. Returns the position."""
    rules, is_numbered = _numbered_rules(document, frontend)
    end = rules[-1]["position"] + 1 if rules else 0
    wanted = _position_of(rule, end)
    position = wanted if is_numbered else min(max(wanted, 0), end)
    at = sum(other["position"] < position for other in rules)
    rules.insert(at, rule | {"position": position})
    for before, later in zip(rules[at:], rules[at + 1 :], strict=False):
        later["position"] = max(later["position"], before["position"] + 1)
    _store(document, frontend, rules, is_numbered)
    return position


def replace_rule(document: Document, frontend: str, position: int, rule: dict[str, Any]) -> int:
    """Replaces a rule. A different `position` in the rule moves it."""
    rules, is_numbered = _numbered_rules(document, frontend)
    del rules[_place(rules, frontend, position)]
    _store(document, frontend, rules, is_numbered)
    return insert_rule(document, frontend, rule | {"position": _position_of(rule, position)})


def delete_rule(document: Document, frontend: str, position: int) -> None:
    rules, is_numbered = _numbered_rules(document, frontend)
    del rules[_place(rules, frontend, position)]
    _store(document, frontend, rules, is_numbered)


def _numbered_rules(document: Document, frontend: str) -> tuple[Rules, bool]:
    """The rules in test order, each with a position; and whether any had one written."""
    written = find_entry(document, "frontend_models", frontend).get("rules", [])
    rules = [{"position": at} | rule for at, rule in enumerate(written)]
    rules.sort(key=lambda rule: rule["position"])
    return rules, any("position" in rule for rule in written)


def _position_of(rule: dict[str, Any], default: int) -> int:
    position = rule.get("position")
    if position is None:
        return default
    if isinstance(position, bool) or not isinstance(position, int):
        raise Refusal(400, "invalid_field", "position: must be a whole number", param="position")
    return position


def _place(rules: Rules, frontend: str, position: int) -> int:
    positions = [rule["position"] for rule in rules]
    if position not in positions:
        known = ", ".join(map(str, positions[:20])) or "none"
        message = f"`{frontend}` has no rule at position {position}; it has {known}"
        raise Refusal(404, "not_found", message)
    return positions.index(position)


def _unnumbered(rules: Rules) -> Rules:
    return [{name: value for name, value in rule.items() if name != "position"} for rule in rules]


def _store(document: Document, frontend: str, rules: Rules, is_numbered: bool) -> None:
    document["frontend_models"][frontend]["rules"] = rules if is_numbered else _unnumbered(rules)
