"""LiteLLM's deployments on Bedrock, Vertex AI and Azure."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from fastproxy.config.auth import Region
from fastproxy.config.importers.litellm.params import Params, Unservable
from fastproxy.config.importers.litellm.vendors import PREFIXES, with_api_path
from fastproxy.config.schema import Document

Project = Annotated[str, Field(pattern=r"^[\w-][\w.:-]{0,99}$", coerce_numbers_to_str=True)]

CLAUDE_STARTS = {
    "azure_ai": ["claude-"],
    "bedrock": [
        f"{area}anthropic." for area in ("", "apac.", "au.", "eu.", "global.", "jp.", "us.")
    ],
    "bedrock_mantle": ["anthropic."],
    "vertex_ai": ["claude-"],
}
"""How Claude's names start, at each cloud that serves it apart from other models."""

_is_claude = re.compile(r"(^|[./])(anthropic\.|claude)").search
_is_not_for_chat = re.compile(r"embed|rerank|imagen|image-gen|canvas|stability\.|^veo-").search

# LiteLLM's settings, and the variables from which each cloud's library reads the same.
_VARIABLES = {
    "aws": {
        "aws_access_key_id": "AWS_ACCESS_KEY_ID",
        "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "aws_session_token": "AWS_SESSION_TOKEN",
        "aws_profile_name": "AWS_PROFILE",
    },
    "google": {"vertex_credentials": "GOOGLE_APPLICATION_CREDENTIALS"},
    "azure": {
        "tenant_id": "AZURE_TENANT_ID",
        "client_id": "AZURE_CLIENT_ID",
        "client_secret": "AZURE_CLIENT_SECRET",
    },
}


def bedrock(prefix: str, model: str, params: Params, base_url: str | None) -> Document:
    """The provider's fields. `base_url` is the deployment's own, if it has one."""
    variables = "AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION"
    region = params.or_variable("aws_region_name", *variables).take(Region)
    if named := re.search(r"[.:]([a-z]{2}(-[a-z]+){1,2}-\d)[.:]", f"{base_url} {model}"):
        region = named[1]
    has_key = params["api_key"] or params.is_in_environment(PREFIXES[prefix].key_variable)
    if not region and not (base_url and has_key):
        raise Unservable("it needs `aws_region_name`")
    if _is_not_for_chat(model):
        raise Unservable("Bedrock has no OpenAI or Anthropic API for this kind of model")
    if prefix == "bedrock_mantle":
        origin, api_path = f"https://bedrock-mantle.{region}.api.aws", "/v1"
    else:
        origin, api_path = f"https://bedrock-runtime.{region}.amazonaws.com", "/openai/v1"
    root = re.sub(r"(/openai|/anthropic)?(/v1)?$", "", base_url or origin, count=1)
    if _is_claude(model):
        provider: Document = {"base_url": f"{root}/anthropic/v1", "kind": "anthropic"}
    else:
        is_whole = base_url and base_url.endswith("/v1")
        provider = {"base_url": base_url if is_whole else root + api_path}
        params["model"].note("is called through Bedrock's OpenAI API, which only some models have")
    return provider if has_key else provider | _auth("aws", params, region=region)


def vertex(model: str, params: Params, base_url: str | None) -> Document:
    project = params["vertex_ai_project"].take(Project) or params.or_variable(
        "vertex_project", "VERTEXAI_PROJECT", "GOOGLE_CLOUD_PROJECT"
    ).take(Project)
    where = params["vertex_ai_location"]
    where = where or params.or_variable("vertex_location", "VERTEXAI_LOCATION", "VERTEX_LOCATION")
    region = where.take(Region) if where else "us-central1"
    if not project or not region:
        raise Unservable("it needs `vertex_project` and `vertex_location`")
    origin = (base_url or _vertex_origin(region)).removesuffix("/v1")
    if urlsplit(origin).path:
        raise Unservable("its `api_base` is the address of a native API")
    root = f"{origin}/v1/projects/{project}/locations/{region}"
    if _is_claude(model):
        return {"base_url": root, "kind": "vertex-anthropic"} | _auth("google", params)
    if _is_not_for_chat(model) or "/" not in vertex_name(model):
        raise Unservable("Vertex AI has no OpenAI or Anthropic API for this model")
    if model == "*":
        params["model"].note("serves Google's models and Claude; list other publishers' by name")
    return {"base_url": f"{root}/endpoints/openapi"} | _auth("google", params)


def vertex_name(model: str) -> str:
    """Vertex AI's OpenAI API wants a model's publisher before its name."""
    return (
        f"google/{model}"
        if model.startswith(("gemini", "gemma", "*")) and "/" not in model
        else model
    )


def azure(prefix: str, model: str, params: Params, base_url: str, uses_entra: bool) -> Document:
    """`uses_entra` is LiteLLM's `enable_azure_ad_token_refresh`."""
    provider: Document = {"base_url": re.sub(r"/(openai/deployments/.*|models)$", "", base_url)}
    if prefix == "azure_ai" and _is_claude(model):
        provider = {"base_url": with_api_path(provider["base_url"], "/anthropic/v1")}
        provider["kind"] = "anthropic"
    is_named = any(params[key] for key in ("azure_ad_token", *_VARIABLES["azure"]))
    is_ambient = uses_entra or params.is_in_environment("AZURE_CLIENT_ID")
    has_usual_key = params.is_in_environment(PREFIXES[prefix].key_variable)
    if params["api_key"] or not (is_named or (is_ambient and not has_usual_key)):
        return provider
    params["azure_ad_token"].drop("`auth` fetches tokens itself, with the machine's credentials")
    return provider | _auth("azure", params)


def _vertex_origin(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com"


def _auth(cloud: str, params: Params, **fields: str) -> Document:
    for key, variable in _VARIABLES[cloud].items():
        params[key].settle()
        if params[key] and params[key].variable != variable:
            value = "a file that holds them" if cloud == "google" else "this value"
            params[key].note(
                f"a gateway has one identity in each cloud; set ${variable} to {value}"
            )
    return {"auth": {cloud: fields}}
