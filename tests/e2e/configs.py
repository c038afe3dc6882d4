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


def _config(upstreams, sections):
    return {
        "anonymous": "principals" not in sections,
        "providers": {each.name: each.provider for each in upstreams},
        "retry": {"max_retries": 0},
        **sections,
    }
