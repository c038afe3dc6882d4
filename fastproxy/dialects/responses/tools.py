"""A Responses request's tools as chat functions."""

from dataclasses import dataclass

from fastproxy.dialects.request.fields import (
    Json,
    Notes,
    copied,
    inexpressible,
    kind_of,
    objects,
    optional,
    required,
)

SEARCH = "tool_search"
_LONGEST_NAMESPACE = 256
"""Each of its tools repeats it."""
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True, slots=True)
class Tool:
    """The Responses tool that a chat function stands for."""

    name: str
    namespace: str = ""
    call_kind: str = "function_call"
    """The item that calls it. A custom tool takes free text, which travels as one argument."""

    @property
    def function_name(self) -> str:
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


def named_in(holder: Json, call_kind: str = "function_call") -> Tool:
    namespace = optional(holder, "namespace", str)
    return Tool(required(holder, "name", str), namespace, call_kind)


class Tools:
    """Those that a request offers, at its top or in its items."""

    def __init__(self, notes: Notes) -> None:
        self.by_function: dict[str, Tool] = {}
        self._functions: dict[str, Json] = {}
        self._notes = notes
        self._left_out = ""

    def add(self, holder: Json, namespace: str = "") -> list[str]:
        """Adds its `tools`, and returns their functions' names."""
        if len(namespace) > _LONGEST_NAMESPACE:
            raise inexpressible(f"a namespace of over {_LONGEST_NAMESPACE} characters", "tools")
        names: list[str] = []
        for given in objects(holder, "tools"):
            kind = kind_of(given)
            if kind == "namespace" and not namespace:
                names += self.add(given, required(given, "name", str))
            elif kind in ("function", "custom"):
                call_kind = "custom_tool_call" if kind == "custom" else "function_call"
                names.append(
                    self._add(Tool(required(given, "name", str), namespace, call_kind), given)
                )
            elif kind == SEARCH and given.get("execution") == "client":
                names.append(self._add(Tool(SEARCH, "", "tool_search_call"), given))
            else:
                self._left_out = kind
                self._notes.leave_out(f"tools.{kind}")
        return names

    def as_fields(self, request: Json) -> Json:
        choice, functions = request.get("tool_choice"), self._functions
        if isinstance(choice, dict) and kind_of(choice) == "allowed_tools":
            allowed = {named_in(t).function_name for t in objects(choice, "tools") if "name" in t}
            functions = {name: each for name, each in functions.items() if name in allowed}
            choice = choice.get("mode")
        elif isinstance(choice, dict):
            if kind_of(choice) not in ("function", "custom"):
                raise inexpressible(f"the tool choice `{kind_of(choice)}`", "tool_choice")
            choice = {"type": "function", "function": {"name": named_in(choice).function_name}}
        if not functions:
            if self._left_out and choice == "required":
                raise inexpressible(f"the built-in tool `{self._left_out}`", "tools")
            return {}
        fields = {"tools": [{"type": "function", "function": each} for each in functions.values()]}
        chosen = {} if choice is None else {"tool_choice": choice}
        return fields | copied(request, "parallel_tool_calls") | chosen

    def _add(self, tool: Tool, given: Json) -> str:
        name = tool.function_name
        function: Json = {"name": name} | copied(given, "description", "parameters", "strict")
        if tool.call_kind == "custom_tool_call":
            grammar = optional(optional(given, "format", dict), "definition", str)
            lines = (optional(given, "description", str), grammar and f"Its grammar:\n{grammar}")
            function |= {"description": "\n\n".join(filter(None, lines)), "parameters": _ONE_STRING}
        self.by_function[name], self._functions[name] = tool, function
        return name
