"""YAML 1.2 or JSON text to plain values, with the line of each."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from fastproxy.config.problems import InvalidConfig, Location, Problem
from fastproxy.config.values import WrittenFloat, WrittenInt

MAX_DEPTH = 32
MAX_VALUES = 1_000_000
_TAG = "tag:yaml.org,2002:"


class Tree:
    """A parsed file. Repeated keys are listed in `problems`; anything worse is raised."""

    def __init__(self, text: str) -> None:
        self.problems: list[Problem] = []
        self._lines: dict[Location, int] = {}
        self._yaml = YAML(typ="safe", pure=True)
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
        if text.lstrip().startswith("{"):
            text = text.replace("\t", " ")  # JSON may be indented with tabs; YAML may not.
        try:
            root: Node | None = self._yaml.compose(text)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            cause = ", ".join(part for part in (error.context, error.problem) if part)
            if "'\\t'" in cause:
                cause = "a tab is not allowed here; indent with spaces"
            raise InvalidConfig([Problem((), cause, mark.line + 1 if mark else None)]) from None
        except YAMLError as error:
            raise InvalidConfig([Problem((), str(error).splitlines()[0])]) from None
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


def _too_deep() -> InvalidConfig:
    return InvalidConfig([Problem((), f"is nested more than {MAX_DEPTH} levels deep")])
