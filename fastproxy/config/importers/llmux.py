"""llmux.yaml, whose sections are mostly ours by the same names."""

import re

from fastproxy.config import schema, selection
from fastproxy.config.importers.addresses import name_of_host, placeholder, read_address
from fastproxy.config.importers.draft import Draft, Imported, is_variable, unused_name
from fastproxy.config.importers.source import ImportState, Setting, parse, present
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.config.providers import Param
from fastproxy.config.schema import Document
from fastproxy.config.selection import AUTO, Capability
from fastproxy.config.values import Name, Text

_REASONS = {
    "server": "give `fastproxy serve` --host and --port",
    "prompt_caching cache_billed_fraction": (
        "`auto` compares full input prices; a model's `cached_input_per_mtok` prices cached tokens"
    ),
    "allow deny": "each key serves all of its provider's models; use a provider for each key",
}
# Where llmux's defaults are not ours.
_RETRY = {"max_retries": 2, "backoff_initial_ms": 500, "backoff_max_ms": 8000}
_TASK = {"expected_output_ratio": 1.0}
_SEMANTIC = {"threshold": 0.85}


def import_llmux(text: str) -> Imported:
    state, draft = ImportState(), Draft()
    root = parse(text, state)
    if not isinstance(root.value.get("models"), list):
        raise InvalidConfig([Problem((), "is not an llmux configuration: it has no `models` list")])
    _access(root["auth"], draft)
    for name, provider in root["providers"].entries().items():
        draft.providers[name] = _provider(name, provider, draft)
    _catalog(root, draft)
    retry = root["retry"].take_fields(schema.Retry, *_RETRY)
    draft.sections |= {
        "default_model": AUTO,
        "projects": {n: _project(p, draft) for n, p in root["projects"].entries().items()},
        "budgets": _budgets(root["budgets"]),
        "classification": _classification(root["classification"]),
        "classifier": _classifier(root["classifier"], draft),
        "privacy": _privacy(root["privacy"]),
        "routing": root["routing"].take_fields(selection.Routing, "default_profile"),
        "retry": _RETRY | retry,
    }
    _cache(root["cache"], draft)
    root.drop_unread(_REASONS)
    return draft.finish(state)


def _access(auth: Setting, draft: Draft) -> None:
    key = auth["llmux_key"]
    # A key that is only misspelt or misplaced must not open the gateway.
    if auth.value in (None, {}, {"llmux_key": None}, {"llmux_key": ""}):
        key.settle()
        key.note("there is none, so no key is checked")
        draft.sections["anonymous"] = True
    else:
        draft.admit("llmux", draft.variable_for(key, "LLMUX_KEY"))


def _provider(name: str, source: Setting, draft: Draft) -> Document:
    address = read_address(source["base_url"], draft)
    provider = address | source.take_fields(schema.Provider, "kind", "enabled", "local")
    if not address or (source["kind"] and "kind" not in provider):
        source.note("is disabled, for want of an address and a kind that fastproxy can call")
        provider = placeholder(name) | provider | {"enabled": False}
    keys = [
        {"env": _key_variable(key["env"], name, draft)}
        | key.take_fields(schema.ProviderKey, "weight")
        for key in source["keys"].items()
        if key["env"]
    ]
    if keys:
        source["api_key_env"].drop("`keys` overrides it")
    elif source["api_key_env"]:
        provider["api_key_env"] = _key_variable(source["api_key_env"], name, draft)
    stripped = source["strip_params"].take_all(Param)
    return provider | present({"keys": keys, "strip_params": stripped})


def _key_variable(setting: Setting, provider: str, draft: Draft) -> str:
    name = setting.take(Text, "")
    # Some keys are valid variable names: long, with lower case and digits.
    is_pasted_key = len(name) >= 24 and re.search("[a-z]", name) and re.search("[0-9]", name)
    if is_variable(name) and not is_pasted_key:
        return str(name)
    variable = draft.new_variable(name, f"IMPORTED_{provider}_API_KEY")
    setting.note(f"does not name a variable that fastproxy can read; set ${variable} to the key")
    return variable


def _catalog(root: Setting, draft: Draft) -> None:
    qualified: dict[str, str] = {}
    aliases = root["aliases"].entries()
    for entry in root["models"].items():
        draft.deployments += 1
        provider, upstream = entry["provider"].take(Name), entry["model"].take(Name)
        if provider not in draft.providers or not upstream or "*" in upstream:
            entry.drop("needs a `model` without `*`, and a `provider` that is in `providers`")
            continue
        draft.served_deployments += draft.providers[provider].get("enabled", True)
        taken = {AUTO, *draft.models, *aliases}
        name = unused_name(f"{provider}/{upstream}", taken) if upstream in taken else upstream
        draft.models[name] = present(
            {"backends": [provider], "model": None if name == upstream else upstream}
            | _model(entry)
        )
        qualified.setdefault(f"{provider}/{upstream}", name)
    spellings = {str(m.get("model", name)): name for name, m in reversed(draft.models.items())}
    for alias, target in aliases.items():
        model = (qualified | spellings).get(target.take(Name))
        if model and alias != AUTO and "*" not in alias:
            draft.aliases[alias] = model
        else:
            target.drop("must name a model, and can't be called `auto` or hold `*`")
    # llmux also knows every model as provider/model.
    for alias, model in qualified.items():
        if alias not in draft.models and "*" not in alias:
            draft.aliases.setdefault(alias, model)


def _model(entry: Setting) -> Document:
    return {
        **entry.take_fields(schema.Model, "tier", "context"),
        "capabilities": _capabilities(entry["supports_tools"], entry["capabilities"]),
        **entry.take_fields(schema.Model, "input_per_mtok", "output_per_mtok"),
        "strip_params": entry["strip_params"].take_all(Param),
    }


def _capabilities(tools: Setting, listed: Setting) -> list[str]:
    implied = ["tools"] if tools.take(bool) else []
    return list(dict.fromkeys(implied + listed.take_all(Capability)))


def _project(source: Setting, draft: Draft) -> Document:
    forbidden = []
    for item in source["forbid_providers"].items():
        if (provider := item.take(Name)) in draft.providers:
            forbidden.append(provider)
        else:
            item.drop("is not in `providers`")
    # An unknown name stays, and fails the import: without it the list might allow everything.
    required = source["require_providers"].take_all(Name)
    lists = present({"require_providers": required, "forbid_providers": forbidden})
    return source.take_fields(schema.Project, "local_only", "min_tier") | lists


def _budgets(source: Setting) -> Document:
    steps = []
    for item in source["pressure_downgrade"].items():
        step = item.take_fields(selection.PressureStep, "at", "max_tier")
        if len(step) == 2:
            steps.append(step)
        else:
            item.drop("needs `at` and `max_tier`")
    amounts = source.take_fields(schema.Budget, "daily_max_usd", "monthly_max_usd")
    return amounts | present({"pressure_downgrade": steps})


def _classification(source: Setting) -> Document:
    tasks = {}
    for name in selection.TASKS:
        if task := source[name]:
            given = task.take_fields(selection.TaskSettings, "min_tier", "local_only", *_TASK)
            needs = _capabilities(task["require_tools"], task["require_capabilities"])
            tasks[name] = _TASK | given | present({"require_capabilities": needs})
    return tasks


def _privacy(source: Setting) -> Document:
    patterns = source["block_cloud_patterns"].take_all(selection.Phrase)
    switches = source.take_fields(selection.Privacy, "scan_system", "local_first")
    return present({"block_cloud_patterns": patterns}) | switches


def _classifier(source: Setting, draft: Draft) -> Document:
    classifier = source.take_fields(selection.Classifier, "user_messages")
    llm = source["llm"]
    if helper := _helper_model(llm, "classifier", draft, local=True):
        llm.note("its provider is marked `local`, as a classifier's must be; make sure that it is")
        classifier["llm"] = {"enabled": True} | helper
    return classifier


def _cache(source: Setting, draft: Draft) -> None:
    limits = ("ttl_seconds", "max_conversation_messages", "eviction_interval_seconds")
    cache = source.take_fields(selection.Cache, "enabled", *limits, "max_entries")
    semantic = source["semantic"]
    if helper := _helper_model(semantic, "embedder", draft, local=False):
        threshold = semantic.take_fields(selection.Semantic, "threshold")
        cache["semantic"] = {"enabled": True} | _SEMANTIC | threshold
        draft.sections["embedder"] = helper
    draft.sections["cache"] = cache


def _helper_model(source: Setting, purpose: str, draft: Draft, *, local: bool) -> Document:
    """Adds llmux's classifier or embedder, which has its own address, as a catalog model."""
    if not source["enabled"].take(bool):
        source.drop("it is not enabled")
        return {}
    provider, upstream = read_address(source["base_url"], draft), source["model"].take(Name)
    if not provider or not upstream:
        source.drop("needs `base_url` and `model`")
        return {}
    if source["api_key_env"]:
        provider["api_key_env"] = _key_variable(source["api_key_env"], purpose, draft)
    if local:
        provider["local"] = True
    backend = draft.add_provider(name_of_host(provider["base_url"]), provider)
    name = unused_name(purpose, {*draft.models, *draft.aliases})
    draft.models[name] = {"backends": [backend], "model": upstream}
    return {"model": name} | source.take_fields(selection.Embedder, "timeout_ms")
