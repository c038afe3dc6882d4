"""A deployment's settings, wherever LiteLLM would find them."""

from fastproxy.config.importers.source import REFERENCE, Setting


class Params:
    """A deployment's `litellm_params`, over the named credential that fills their gaps."""

    def __init__(self, own: Setting, credential: Setting | None) -> None:
        self._own = own
        self._credential = credential

    def __getitem__(self, key: str) -> Setting:
        own = self._own[key]
        return self._credential[key] if self._credential and not own else own

    def is_in_environment(self, variable: str | None) -> bool:
        return bool((self._own.state.environment or {}).get(variable or ""))

    def or_variable(self, key: str, *variables: str) -> Setting:
        """A setting, or else the first environment variable that LiteLLM reads for it."""
        given, variable = self[key], next(filter(self.is_in_environment, variables), None)
        if given or variable is None:
            return given
        return Setting(REFERENCE + variable, given.location, given.file, given.state)


class Unservable(Exception):
    """Why a deployment's provider is disabled."""
