"""Deployments that share their traffic, as one model with backends."""

from itertools import groupby
from math import inf

from fastproxy.config.importers.litellm.deployments import Deployment
from fastproxy.config.importers.source import present
from fastproxy.config.schema import Document

_MAX_WEIGHT = 1e9


def by_order(group: list[Deployment]) -> list[list[Deployment]]:
    """Groups deployments by `order`: the lowest first, and those with no `order` last."""

    def rank(deployment: Deployment) -> float:
        return inf if deployment.order is None else deployment.order

    return [list(peers) for _, peers in groupby(sorted(group, key=rank), rank)]


def build_model(
    name: str, peers: list[Deployment], spares: list[Deployment], policy: str
) -> Document:
    """`spares` only serve when the peers fail."""
    everyone = peers + spares
    weights = _weights(peers) + [0] * len(spares)
    # Fields that all backends have in common are written once, on the model.
    own = [{"model": each.upstream, **each.prices} for each in everyone]
    common = {k: v for k, v in own[0].items() if all(other.get(k) == v for other in own)}
    backends: dict[tuple[str, str], Document] = {}
    for each, fields, weight in zip(everyone, own, weights, strict=True):
        if twin := backends.get((each.provider, each.upstream)):
            each.entry.note("repeats an earlier deployment, to which only its weight was added")
            twin["weight"] = min(twin["weight"] + weight, _MAX_WEIGHT)
        else:
            apart = {key: value for key, value in fields.items() if key not in common}
            backends[each.provider, each.upstream] = {
                "provider": each.provider,
                **apart,
                "weight": weight,
            }
    for backend in backends.values():
        if backend["weight"] == 1 or len(backends) == 1:
            del backend["weight"]
    if common.get("model") == name and "*" not in name:
        del common["model"]
    balancing = {"policy": "weighted" if spares else policy} if len(backends) > 1 else {}
    return {"backends": list(backends.values()), **common, **balancing, **_traits(everyone)}


def _weights(peers: list[Deployment]) -> list[float]:
    for measure in ("weight", "rpm", "tpm"):
        weights = [each.weights.get(measure, 0) for each in peers]
        if any(weights):
            for each in peers:
                if measure not in each.weights:
                    each.entry.note(f"has no `{measure}`, unlike its peers, so it is only a spare")
            scale = min(1, _MAX_WEIGHT / max(weights))
            return [min(weight * scale, _MAX_WEIGHT) for weight in weights]
    return [1] * len(peers)


def _traits(deployments: list[Deployment]) -> Document:
    """The model-level fields, with values that suit all of the model's backends."""
    first = deployments[0]
    context = min((each.context for each in deployments if each.context), default=None)
    stripped = dict.fromkeys(name for each in deployments for name in each.strip_params)
    capabilities = [c for c in first.capabilities if all(c in d.capabilities for d in deployments)]
    set_params = {
        name: value
        for name, value in first.set_params.items()
        if all(each.set_params.get(name) == value for each in deployments)
    }
    for each in deployments:
        params, info = each.entry["litellm_params"], each.entry["model_info"]
        if each.context not in (None, context):
            info["max_input_tokens"].note("a model has one window: the group's smallest")
        if each.capabilities != capabilities:
            info.note("only the capabilities that the whole group has were kept")
        if set(each.strip_params) != set(stripped):
            params["additional_drop_params"].note("what any of the group drops, all now drop")
        for name in each.set_params:
            if name in set_params:
                message = "is now set on every request, whatever the client sends"
                params["extra_body"][name].note(message)
            else:
                params["extra_body"][name].drop("the group's deployments differ in it")
    return present(
        {
            "context": context,
            "capabilities": capabilities,
            "strip_params": list(stripped),
            "set_params": set_params,
        }
    )
