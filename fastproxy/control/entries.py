"""Reading and editing the configuration, an entry or a rule at a time."""

from typing import Any

from fastapi import APIRouter, Response

from fastproxy.config import editing
from fastproxy.config.problems import InvalidConfig, dotted
from fastproxy.config.schema import Document
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.roles import allow
from fastproxy.control.writes import CurrentWriter, SentDocument, body_schema, etag, schema_named
from fastproxy.errors import Refusal

router = APIRouter(prefix="/admin", tags=["configuration"])

_RULES = "/frontend-models/{id:path}/rules"
_RULE_BODY = body_schema(schema_named("Rule"))
_ENTRY_SCHEMAS = {
    "providers": schema_named("Provider"),
    "models": schema_named("Model"),
    "pools": schema_named("Pool"),
    "frontend_models": schema_named("FrontendModel"),
    "aliases": {"type": "string", "description": "The model's name."},
    "roles": schema_named("Role"),
    "principals": schema_named("Principal"),
    "projects": schema_named("Project"),
    "prompt_classes": schema_named("PromptClass"),
}
_MOST_USERS_NAMED = 20


@router.post(_RULES, status_code=201, openapi_extra=_RULE_BODY | allow("admin", "rules.insert"))
async def insert_rule(id: str, rule: SentDocument, writer: CurrentWriter) -> dict[str, Any]:
    """Inserts a rule at its `position`, or else last."""
    placed: list[int] = []
    answer = await writer.edit(lambda it: placed.append(editing.insert_rule(it, id, _rule(rule))))
    return answer | {"position": placed[-1]}


@router.put(_RULES + "/{position}", openapi_extra=_RULE_BODY | allow("admin", "rules.replace"))
async def replace_rule(
    id: str, position: int, rule: SentDocument, writer: CurrentWriter
) -> dict[str, Any]:
    """Replaces a rule. A different `position` in the body moves it."""
    return await writer.edit(lambda it: editing.replace_rule(it, id, position, _rule(rule)))


@router.delete(_RULES + "/{position}", openapi_extra=allow("admin", "rules.delete"))
async def delete_rule(id: str, position: int, writer: CurrentWriter) -> dict[str, Any]:
    """Deletes a rule."""
    return await writer.edit(lambda document: editing.delete_rule(document, id, position))


def _rule(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise Refusal(400, "invalid_field", "body: must be a rule, which is a mapping")
    return body


def _add_routes(section: str) -> None:
    kind = "/" + section.replace("_", "-")
    one = kind + "/{id:path}"

    @router.get(kind, name=f"list_{section}", openapi_extra=allow("admin"))
    async def list_entries(control: CurrentControl, response: Response) -> Any:
        """Every entry by its name, as the section of a file has them."""
        return (await _current(control, response)).get(section, {})

    @router.get(one, name=f"get_{section}", openapi_extra=allow("admin"))
    async def get_entry(id: str, control: CurrentControl, response: Response) -> Any:
        """The entry as it was written."""
        return editing.find_entry(await _current(control, response), section, id)

    @router.put(
        one,
        name=f"put_{section}",
        openapi_extra=body_schema(_ENTRY_SCHEMAS[section]) | allow("admin", f"{section}.put"),
    )
    async def put_entry(id: str, entry: SentDocument, writer: CurrentWriter) -> dict[str, Any]:
        """Creates the entry (201), or replaces all of it."""

        def put(document: Document) -> None:
            writer.response.status_code = 200 if id in document.get(section, ()) else 201
            editing.put_entry(document, section, id, entry)

        return await writer.edit(put)

    @router.delete(one, name=f"delete_{section}", openapi_extra=allow("admin", f"{section}.delete"))
    async def delete_entry(id: str, writer: CurrentWriter) -> dict[str, Any]:
        """Refused with 409 while something else names the entry."""
        try:
            return await writer.edit(lambda document: editing.delete_entry(document, section, id))
        except InvalidConfig as invalid:
            users = [dotted(problem.location) for problem in invalid.problems]
            more = len(users) - _MOST_USERS_NAMED
            named = ", ".join(users[:_MOST_USERS_NAMED]) + (f" and {more} more" if more > 0 else "")
            raise Refusal(409, "in_use", f"`{id}` is still used by {named}") from None


async def _current(control: Control, response: Response) -> Document:
    snapshot = await control.read(lambda txn: txn.snapshot())
    response.headers["etag"] = etag(snapshot.version if snapshot else 0)
    return snapshot.document if snapshot else {}


for _section in editing.SECTIONS:
    _add_routes(_section)
