"""What only the source can list, wherever in the package it is written."""

import ast
import re


def parse(package):
    return [
        node for file in package.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    ]


def header_names(nodes):
    return _matching(nodes, r"x(-[a-z]+){2,}")


def possible_paths(nodes):
    """Candidate paths, far more than exist. The gateway says which are routes."""
    paths = {re.sub("/$", "/{id}", each) for each in _matching(nodes, r"(/[a-z0-9_]+)+/?")}
    return paths | {f"/v1{path}" for path in paths}


def error_codes(nodes):
    """Error codes from calls like `Refusal(404, "not_found", ...)`, and from `code = "..."`."""
    for node in nodes:
        match node:
            case ast.Call(args=[ast.Constant(int(status)), code, *rest]) if 400 <= status < 600:
                for each in _values(code) or _completions(code, rest, nodes):
                    yield from (f"error {each}", f"error {each} has status {status}")
            case ast.Call(func=ast.Name("Refusal"), args=[_, code, *_]):
                yield from (f"error {each}" for each in _values(code))
            case (
                ast.Assign(targets=[ast.Name("code")], value=code)
                | ast.AnnAssign(target=ast.Name("code"), value=code)
            ):
                yield from (f"error {each}" for each in _values(code))


def _values(node):
    match node:
        case ast.Constant(str(text)) if re.fullmatch(r"[a-z_]+", text):
            return [text]
        case ast.BoolOp(values=parts) | ast.Call(func=ast.Name("str"), args=parts):
            return [text for part in parts for text in _values(part)]
        case ast.IfExp(body=one, orelse=other):
            return _values(one) + _values(other)
    return []


def _completions(code, rest, nodes):
    """`f"cluster_{state}", MESSAGES[state]` stands for a code for each of the messages."""
    match code, rest:
        case ast.JoinedStr([ast.Constant(prefix), _]), [ast.Subscript(ast.Name(table)), *_]:
            return [prefix + key.value for key in _keys_of(table, nodes)]
    return []


def _keys_of(table, nodes):
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(name)], value=ast.Dict(keys))
                | ast.AnnAssign(target=ast.Name(name), value=ast.Dict(keys))
            ) if name == table:
                yield from keys


def _matching(nodes, pattern):
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return {each for each in values if isinstance(each, str) and re.fullmatch(pattern, each)}
