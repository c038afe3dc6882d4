"""The configuration that an import builds up, and its checked result."""

import re
from collections.abc import Container
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from fastproxy.config.importers.source import ImportState, Note, Setting, present
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.config.schema import Config, Document
from fastproxy.config.validation import validate
from fastproxy.config.writing import as_yaml

LOST_SAFEGUARDS = "These guardrails, budgets and limits are NOT enforced any more:"


@dataclass(frozen=True)
class Imported:
    document: Document
    notes: list[Note]
    summary: str = ""

    @property
    def lost_safeguards(self) -> list[Note]:
        return [note for note in self.notes if note.is_lost_safeguard]

    @property
    def other_notes(self) -> list[Note]:
        return [note for note in self.notes if not note.is_lost_safeguard]

    def as_text(self) -> str:
        lines = [self.summary]
        for heading, notes in (
            (LOST_SAFEGUARDS, self.lost_safeguards),
            ("What did not carry over as it was:", self.other_notes),
        ):
            lines += [heading, *(f"- {note}" for note in notes)] if notes else []
        return "".join(f"# {line}\n" for line in lines) + f"\n{as_yaml(self.document)}"


class Draft:
    def __init__(self) -> None:
        self.sections: Document = {"prices": {"catalog": True}}
        self.providers: dict[str, Document] = {}
        self.models: dict[str, Document] = {}
        self.frontend_models: dict[str, Document] = {}
        self.aliases: dict[str, str] = {}
        self.deployments = 0
        self.served_deployments = 0
        """Those that were carried over, with a provider that is enabled."""
        self._variables: dict[str, str] = {}

    def add_provider(self, wanted_name: str, provider: Document) -> str:
        """Returns the provider's name. Equal providers are merged, to share load and health."""
        known = (name for name, other in self.providers.items() if other == provider)
        name = next(known, None) or unused_name(wanted_name, self.providers)
        self.providers[name] = provider
        return name

    def admit(self, principal: str, key_variable: str) -> None:
        """Adds the only principal, who may use every model."""
        self.sections["roles"] = {"everything": {"models": ["*"]}}
        self.sections["principals"] = {
            principal: {"roles": ["everything"], "key_env": key_variable}
        }

    def variable_for(self, secret: Setting, wanted_name: str) -> str:
        """The environment variable for a secret: the one that the file names, or a new one."""
        secret.settle()
        if secret.variable and is_variable(secret.variable):
            return secret.variable
        name = self.new_variable(repr(secret.value), wanted_name)
        if secret.variable:
            secret.note(f"fastproxy can't read a variable of that name; set ${name} to its value")
        else:
            secret.note(f"secrets are never stored; set ${name} to this value")
        return name

    def new_variable(self, secret: str, wanted_name: str) -> str:
        """Names an environment variable for a secret. Equal secrets share a variable."""
        spelt = re.sub(r"[^A-Z0-9]+", "_", wanted_name.upper())
        return self._variables.setdefault(secret, unused_name(spelt, self._variables.values(), "_"))

    def finish(self, state: ImportState) -> Imported:
        self.checked()
        summary = f"Imported {self.served_deployments} of {self.deployments} deployments"
        return Imported(self._document(), list(dict.fromkeys(state.notes)), summary)

    def checked(self) -> Config:
        """The draft so far, with the catalog's prices."""
        try:
            return validate(self._document(), Path())
        except InvalidConfig as invalid:
            raise InvalidConfig(
                Problem((), f"would give an invalid configuration: {problem.describe()}")
                for problem in invalid.problems
            ) from None

    def _document(self) -> Document:
        sections = self.sections | {
            "providers": self.providers,
            "models": self.models,
            "frontend_models": self.frontend_models,
            "aliases": self.aliases,
        }
        return dict(_plain(present({name: sections.get(name) for name in Config.model_fields})))


def unused_name(wanted: str, taken: Container[str], separator: str = "-") -> str:
    if wanted not in taken:
        return wanted
    return next(name for n in count(2) if (name := f"{wanted}{separator}{n}") not in taken)


def is_variable(name: str) -> bool:
    is_ours = name.upper().startswith("FASTPROXY_")
    return name.isascii() and name.isidentifier() and not is_ours


def _plain(value: Any) -> Any:
    """The value in types that YAML can write, with 2 for 2.0."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else float(value)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value
