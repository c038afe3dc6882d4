"""How a vendor words what its status does not say."""

from dataclasses import dataclass

Patterns = tuple[str, ...]


@dataclass(frozen=True)
class Wording:
    """Regular expressions over an error's codes and messages, each of which is a line.

    Case is ignored. In a pattern, `<field>` stands for a field's name in any quotes, and
    `<window>`, `<prompt>`, `<total>`, `<cap>`, `<most>` and `<below>` for numbers of tokens.
    """

    # These blame the provider, so they count only at the start of a line. What an error quotes
    # from the request nearly always comes later.
    no_credit: Patterns = ()
    bad_key: Patterns = ()
    no_capacity: Patterns = ()
    no_model: Patterns = ()

    too_long: Patterns = ()
    """The prompt, with or without the output cap, passes the window. `<total>` includes `<cap>`."""
    cap_too_large: Patterns = ()
    """The output cap alone passes `<window>` or `<most>`, or is not under `<below>`."""
    refused_field: Patterns = ()
    """The model never takes `<field>`. A group named after a field stands for that field."""
    refused_value: Patterns = ()
    """As `refused_field`, but only with this value or beside the request's other fields."""
    bad_request: Patterns = ()
    """A fault of the request that may come under a 5xx or a 403, or in a stream."""
