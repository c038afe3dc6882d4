"""Prints the commands and the Python paths of whichever source is on PYTHONPATH.

It has a process to itself, since starting a command changes signals and limits.
"""

import contextlib
import enum
import inspect
import json
import pkgutil
import re
import runpy
import sys
from typing import Literal, get_args, get_origin
from unittest.mock import patch

import typer

PUBLIC = """
    cli.main.main
    config.advice.find_warnings
    config.loading.load_file
    config.loading.load_text
    config.problems.InvalidConfig
    config.schema.Config
    config.validation.validate
    hooks.Hook
    hooks.Hook.on_finish
    hooks.Hook.on_request
    hooks.Hook.on_response
    hooks.Hook.on_upstream
    hooks.Refuse
    hooks.testing.run_hook
    routing.compiler.compile_table
    routing.decide.Decision
    routing.decide.decide
    routing.facts.Facts
    routing.facts.Facts.assume
    routing.trace.Trace
    routing.view.View
"""


def python_paths():
    for name in (f"fastproxy.{each}" for each in PUBLIC.split()):
        try:
            signature = inspect.signature(pkgutil.resolve_name(name))
        except (ImportError, AttributeError):
            continue
        yield name
        for place, each in enumerate(signature.parameters.values(), 1):
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                yield f"{name} argument {place} is {each.name}"
            if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
                yield f"{name} keyword {each.name}"
            if each.kind is each.VAR_KEYWORD:
                yield f"{name} takes any keyword"
            elif each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
                yield f"{name} requires {each.name}"


def commands():
    import bench

    for module in ("fastproxy", *re.findall(r"^python -m (\S+)", bench.__doc__, re.M)):
        with (
            patch.object(typer.Typer, "__call__", autospec=True) as started,
            patch.object(sys, "argv", [module, "--help"]),  # Whatever happens, no benchmark runs.
            contextlib.suppress(ImportError, SystemExit),
        ):
            runpy.run_module(module, run_name="__main__")
        if started.called:
            tree = typer.main.get_command(started.call_args.args[0])
            # A benchmark's defaults are tuning, and some are paths.
            yield from _command(f"python -m {module}", tree, has_defaults=module == "fastproxy")


def _command(name, command, has_defaults):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        is_argument = each in arguments
        spellings = [f"argument {arguments.index(each) + 1}"] if is_argument else each.opts
        subject = f"{name} {spellings[0]}"
        yield from (f"{name} {spelling}" for spelling in (*spellings, *each.secondary_opts))
        if each.required:
            yield f"{name} requires {spellings[0]}"
        if not is_argument:
            yield f"{subject} {'is a switch' if each.is_flag else 'takes a value'}"
        if each.multiple or each.nargs == -1:
            yield f"{subject} repeats"
        for variable in [each.envvar] if isinstance(each.envvar, str) else each.envvar or ():
            yield f"{subject} reads {variable}"
        for choice in _choices(each.type_descriptor.annotation):
            yield f"{subject} takes {_plain(choice)}"
        if has_defaults and each.default is not None and each.default is not False:
            yield f"{subject} defaults to {_plain(each.default)}"
    for word, child in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", child, has_defaults)


def _choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return list(annotation)
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for each in get_args(annotation) for choice in _choices(each)]


def _plain(value):
    value = value.value if isinstance(value, enum.Enum) else value
    return f"{value:g}" if isinstance(value, float) else value


if __name__ == "__main__":
    print(json.dumps({"python": list(python_paths()), "commands": list(commands())}))
