"""Configurations over mock upstreams. In each, clients ask for the name `chat`.

Keywords replace whole sections. Same-model retries are off unless a test gives `retry`, so that
counts of calls are exact, and callers are anonymous unless it gives `principals`.
"""


def chain(*upstreams, **sections):
    """A model for each upstream, named after it, and `chat` trying them in that order."""
    models = {each.name: {"backends": [each.name]} for each in upstreams}
    frontend_models = {"chat": {"fallback": list(models)}}
    return _config(upstreams, {"models": models, "frontend_models": frontend_models} | sections)


def replicas(*upstreams, model=None, **sections):
    """One model, `chat`, with all the upstreams as its backends and `model` as further fields."""
    chat = {"backends": [each.name for each in upstreams], **(model or {})}
    return _config(upstreams, {"models": {"chat": chat}} | sections)


def spilling(local, cloud, ceiling, **sections):
    """`chat` goes to `local` while its load is below the ceiling, and otherwise to `cloud`."""
    rule = {"max_inflight_per_backend": ceiling, "targets": [local.name]}
    chat = {"rules": [rule], "fallback": [cloud.name]}
    return chain(local, cloud, frontend_models={"chat": chat}, **sections)


def callers(folder, **roles):
    """The sections for a role and a principal of each name, whose key is `key_of` that name."""
    for name in roles:
        (folder / name).write_text(key_of(name))
    principals = {name: {"roles": [name], "key_file": str(folder / name)} for name in roles}
    roles = {name: {"models": ["*"], **role} for name, role in roles.items()}
    return {"roles": roles, "principals": principals}


def key_of(name):
    return f"sk-{name}-0123456789abcdef0123"


def _config(upstreams, sections):
    return {
        "anonymous": "principals" not in sections,
        "providers": {each.name: each.provider for each in upstreams},
        "retry": {"max_retries": 0},
        **sections,
    }
