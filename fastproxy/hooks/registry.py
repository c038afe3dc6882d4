"""The hooks that a configuration can choose among. It names them, and never their code."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from fastproxy.config.problems import suggestion
from fastproxy.errors import OperatorError
from fastproxy.hooks.content_log import ContentLog
from fastproxy.hooks.hook import Hook
from fastproxy.hooks.http_guardrail import http_guardrail
from fastproxy.hooks.refuse import HookFailure

ENTRY_POINT_GROUP = "fastproxy.hooks"

Maker = Callable[..., Hook]

_BUILT_IN: dict[str, Maker] = {"content_log": ContentLog, "http_guardrail": http_guardrail}


class UnknownHook(HookFailure):
    pass


class Registry:
    """The built-in hooks, the installed ones, and those of the files that have been loaded."""

    def __init__(self) -> None:
        self._known = dict(_BUILT_IN)

    def load(self, files: Iterable[Path]) -> None:
        for path in dict.fromkeys(file.absolute() for file in files):
            names = vars(_run(path)).items()
            hooks = {name: each for name, each in names if _is_hook(each) and name[0] != "_"}
            if not hooks:
                raise OperatorError(f"{path} has no subclass of fastproxy.hooks.Hook")
            installed = _installed()
            for name, hook in hooks.items():
                origin = f"{hook.__module__}:{hook.__qualname__}"
                is_installed = any(each.name == name and each.value != origin for each in installed)
                if is_installed or self._known.setdefault(name, hook) is not hook:
                    raise OperatorError(f"{path}: there is another hook named `{name}`")

    def find(self, name: str) -> Maker:
        """Imports the hook if it is an installed one. Raises `HookFailure`."""
        if name in self._known:
            return self._known[name]
        installed = _installed()
        points = [each for each in installed if each.name == name]
        if not points:
            names = sorted({*self._known, *(each.name for each in installed)})
            hint = suggestion(name, names) or f"; the hooks are {', '.join(names)}"
            raise UnknownHook(f"`{name}` is neither installed nor in a --hooks file{hint}")
        if len({each.value for each in points}) > 1:
            raise HookFailure(f"more than one installed package has a hook named `{name}`")
        try:
            hook: Maker = points[0].load()
        except (Exception, SystemExit) as error:
            raise HookFailure(f"`{name}` can't be imported: {error!r}") from None
        if not _is_hook(hook):
            raise HookFailure(f"`{name}` is not a subclass of fastproxy.hooks.Hook")
        return hook


SERVED = Registry()
"""The gateway's own. The supervisor loads the files, and its children inherit them."""


def _installed() -> list[Any]:
    from importlib.metadata import entry_points  # Imported late, as few gateways need it.

    importlib.invalidate_caches()
    return list(entry_points(group=ENTRY_POINT_GROUP))


def _is_hook(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Hook) and value is not Hook


def _run(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise OperatorError(f"can't read {path}: {error.strerror}") from None
    # Not under the file's own name, which may be that of a module in use.
    module = ModuleType(f"fastproxy_hooks_{path.stem}_{len(sys.modules)}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        steps = traceback.walk_tb(error.__traceback__)
        lines = [f":{line}" for frame, line in steps if frame.f_code.co_filename == str(path)]
        place = f"{path}{''.join(lines[-1:])}"
        raise OperatorError(f"{place}: {type(error).__name__}: {error}") from None
    return module
