"""A LiteLLM file and those that it includes, read as one."""

import posixpath
from collections.abc import Callable

from fastproxy.config.importers.source import ImportState, Setting, first_of, parse
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.config.values import Text

_SECTIONS = ("model_list", "router_settings", "litellm_settings", "general_settings", "include")


class Files:
    def __init__(self, text: str, state: ImportState, read_included: Callable[[str], str]) -> None:
        self.roots = [parse(text, state)]
        if not any(section in self.roots[0].value for section in _SECTIONS):
            message = "is not a LiteLLM configuration: it has no `model_list`"
            raise InvalidConfig([Problem((), message)])
        self._include(self.roots[0], read_included)
        self.router = self._section("router_settings")
        self.litellm = self._section("litellm_settings")
        self.general = self._section("general_settings")
        for name, variable in self._section("environment_variables").entries().items():
            if not variable.variable and state.environment is not None:
                state.environment[name] = variable.take(Text, "")
            variable.drop("a configuration sets no variables; set it where fastproxy runs")

    def listed(self, name: str) -> list[Setting]:
        """The items of a top-level list, to which every file adds."""
        return [item for root in self.roots for item in root[name].items()]

    def routing(self, name: str) -> Setting:
        """A setting that may stand in either of two sections."""
        return first_of(self.router[name], self.litellm[name])

    def _section(self, name: str) -> Setting:
        return first_of(*(root[name] for root in reversed(self.roots)))

    def _include(self, root: Setting, read_included: Callable[[str], str]) -> None:
        for item in root["include"].items():
            if not (written := item.take(Text)):
                continue
            path = posixpath.normpath(posixpath.join(posixpath.dirname(root.file), written))
            if any(path == other.file for other in self.roots):
                item.drop("is already included")
                continue
            try:
                included = parse(read_included(path), root.state, path)
            except InvalidConfig as invalid:
                raise InvalidConfig(
                    Problem(item.location, problem.describe(path)) for problem in invalid.problems
                ) from None
            self.roots.append(included)
            self._include(included, read_included)
