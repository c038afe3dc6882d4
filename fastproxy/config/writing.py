"""A configuration as YAML that a person would want to edit."""

import io
from typing import Any

import orjson
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from fastproxy.config.schema import Document

_LONGEST_ONE_LINER = 90
_SHORTHANDS = {"backends": "provider", "members": "model"}


def as_yaml(document: Document) -> str:
    """The configuration as YAML text that loads back to the same configuration."""
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_styled(document, ()), text)
    return text.getvalue()


def _styled(value: Any, path: tuple[str | int, ...]) -> Any:
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        is_entry = len(path) == 4 and path[0] in ("models", "pools")
        if is_entry and list(value) == [key := _SHORTHANDS.get(str(path[2]))]:
            return _quoted(value[key])
        styled = CommentedMap(
            (_quoted(key), _styled(inner, (*path, key))) for key, inner in value.items()
        )
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(inner, (*path, at)) for at, inner in enumerate(value))
    else:
        return _quoted(value)
    if len(path) > 1 and path[-1] != "rules" and len(orjson.dumps(value)) <= _LONGEST_ONE_LINER:
        styled.fa.set_flow_style()
    return styled


def _quoted(value: Any) -> Any:
    """Quotes the strings that ruamel.yaml would otherwise read back as something else."""
    if isinstance(value, str) and (value.startswith(("?", ":")) or not value.isprintable()):
        return DoubleQuotedScalarString(value)
    return value
