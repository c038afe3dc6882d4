"""YAML 1.2 or JSON text to plain values, with the line of each."""

import re
from typing import Any

import orjson
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from fastproxy.config.problems import InvalidConfig, Location, Problem
from fastproxy.config.values import WrittenFloat, WrittenInt

MAX_DEPTH = 32
MAX_VALUES = 1_000_000
_TAG = "tag:yaml.org,2002:"
_PLAIN_ONLY_IN_JSON = re.compile(r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


class Tree:
    """A parsed file. Repeated keys are listed in `problems`; anything worse is raised."""

    def __init__(self, text: str) -> None:
        self.problems: list[Problem] = []
        self._lines: dict[Location, int] = {}
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.composer.warn_double_anchors = False  # YAML allows an anchor to be redefined.
        self._sizes: dict[int, int] = {}
        root = self._compose(text)
        if self._size(root, 0) > MAX_VALUES:
            raise InvalidConfig([Problem((), f"expands to more than {MAX_VALUES:,} values")])
        self.value = self._convert(root, ())

    def line_of(self, location: Location) -> int | None:
        """The line of `location`, or of the nearest thing around it."""
        while location and location not in self._lines:
            location = location[:-1]
        return self._lines.get(location)

    def _compose(self, text: str) -> Node:
        text = _json_as_yaml(text)
        try:
            root: Node | None = self._yaml.compose(text)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            cause = ", ".join(part for part in (error.context, error.problem) if part)
            if "'\\t'" in cause:
                cause = "a tab is not allowed here; indent with spaces"
            elif hidden := re.search(r"(?m)^[ -]*(?:[\w.-]+: *)?\xa0", text):
                line = text.count("\n", 0, hidden.end()) + 1
                cause += f"; line {line} has a no-break space where YAML needs a plain one"
            raise InvalidConfig([Problem((), cause, mark.line + 1 if mark else None)]) from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise InvalidConfig([Problem((), str(error).splitlines()[0], line)]) from None
        except (YAMLError, AssertionError, OverflowError, ValueError) as error:
            # The last three come from an unknown %YAML version, or an escape beyond Unicode.
            cause = "is not valid YAML: " + str(error).partition("\n")[0]
            raise InvalidConfig([Problem((), cause)]) from None
        except RecursionError:
            raise _too_deep() from None
        if root is None or root.value == "":
            # An editor that has truncated the file but not yet written it must not empty a gateway.
            raise InvalidConfig([Problem((), "is empty; write {} if nothing should be served")])
        return root

    def _size(self, node: Node, depth: int) -> int:
        """Counts values as aliases would expand them, without expanding them."""
        if depth > MAX_DEPTH:
            raise _too_deep()
        if isinstance(node, ScalarNode):
            return 1
        if id(node) not in self._sizes:
            children = node.value if isinstance(node, SequenceNode) else [v for _, v in node.value]
            self._sizes[id(node)] = 1 + sum(self._size(child, depth + 1) for child in children)
        return self._sizes[id(node)]

    def _convert(self, node: Node, location: Location) -> Any:
        if len(location) > MAX_DEPTH:
            raise _too_deep()
        if isinstance(node, MappingNode):
            return self._mapping(node, location)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[(*location, index)] = item.start_mark.line + 1
            return [self._convert(item, (*location, i)) for i, item in enumerate(node.value)]
        return self._scalar(node, location)

    def _mapping(self, node: MappingNode, location: Location) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, ScalarNode):
                self.problems.append(Problem(location, "a key must be text", line))
            elif key_node.tag == _TAG + "merge":
                inherited = self._merged(value_node, location, line) | inherited
            elif (key := self._text(key_node, location)) in own:
                message = f"duplicate key, first on line {self._lines[(*location, key)]}"
                self.problems.append(Problem((*location, key), message, line))
            else:
                self._lines[(*location, key)] = line
                own[key] = self._convert(value_node, (*location, key))
        return inherited | own

    def _merged(self, node: Node, location: Location, line: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            if isinstance(source, MappingNode):
                merged = self._mapping(source, location) | merged
            else:
                self.problems.append(Problem(location, "`<<` takes mappings only", line))
        return merged

    def _scalar(self, node: Node, location: Location) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if kind == "bool":
            return node.value.lower() in ("true", "yes", "on", "y")
        if kind in ("int", "float"):
            try:
                value = self._yaml.constructor.construct_object(node)
            except (ValueError, IndexError):
                return node.value
            number = WrittenInt(value) if kind == "int" else WrittenFloat(value)
            number.text = node.value
            return number
        if kind not in ("str", "timestamp", "value"):
            line = node.start_mark.line + 1
            self.problems.append(Problem(location, f"the tag {node.tag} is not supported", line))
        return self._text(node, location)

    def _text(self, node: Node, location: Location) -> str:
        text: str = node.value
        try:
            # JSON spells an emoji as two escapes, which the YAML reader leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            problem = Problem(location, "holds half a surrogate pair", node.start_mark.line + 1)
            raise InvalidConfig([problem]) from None


def _json_as_yaml(text: str) -> str:
    """Respells what JSON allows and YAML refuses or folds away. Lines keep their numbers."""
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")
    if not _PLAIN_ONLY_IN_JSON.search(text):
        return text
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
    return _PLAIN_ONLY_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _too_deep() -> InvalidConfig:
    return InvalidConfig([Problem((), f"is nested more than {MAX_DEPTH} levels deep")])
