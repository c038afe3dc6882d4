"""How LiteLLM tells its customers apart, as a principal's `end_users`."""

from fastproxy.config.importers.source import Setting, present
from fastproxy.config.schema import Document, EndUsers

_HEADER = EndUsers.model_fields["header"].rebuild_annotation()
_FOR_MASTER = "holds for the principal `master`; give `end_users` to those that you add"


def read_end_users(general: Setting) -> Document:
    required = general["enforce_user_param"]
    if is_required := required.take(bool):
        required.note(_FOR_MASTER)
    return present({"header": _header(general), "required": is_required or None})


def _header(general: Setting) -> str | None:
    named = []
    for mapping in general["user_header_mappings"].items():
        role = mapping["litellm_user_role"]
        if str(role.value).lower() == "customer":
            role.settle()
            named.append(mapping["header_name"])
        else:
            mapping.drop("a header can name an end user, and only a key names a principal")
    header: str | None = None
    for setting in (*named, general["user_header_name"]):
        name = setting.take(_HEADER)
        if name and not header:
            header = name
            setting.note(_FOR_MASTER)
        elif name and header and name.lower() != header.lower():
            setting.drop("end users are named by one header")
    return header
