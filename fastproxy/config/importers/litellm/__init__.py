"""LiteLLM's config.yaml."""

from collections.abc import Callable, Mapping

from fastproxy.config.importers.draft import Draft, Imported
from fastproxy.config.importers.litellm.deployments import read_groups
from fastproxy.config.importers.litellm.files import Files
from fastproxy.config.importers.litellm.names import add_names
from fastproxy.config.importers.litellm.settings import REASONS, add_settings, read_policy
from fastproxy.config.importers.source import ImportState


def import_litellm(
    text: str, environment: Mapping[str, str], read_included: Callable[[str], str]
) -> Imported:
    """`read_included` gives the text at a path that is relative to the file's folder."""
    state, draft = ImportState(dict(environment)), Draft()
    files = Files(text, state, read_included)
    groups = read_groups(files, draft)
    add_names(groups, read_policy(files), files, draft)
    add_settings(files, draft)
    for root in files.roots:
        root.drop_unread(REASONS)
    return draft.finish(state)
