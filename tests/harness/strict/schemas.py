"""The parts of a JSON schema."""


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    for each in [*inner, schema["items"]] if "items" in schema else inner:
        yield from nodes(each)


def objects(schema):
    return [node for node in nodes(schema) if node.get("type") == "object"]
