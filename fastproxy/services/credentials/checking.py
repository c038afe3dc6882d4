"""Whether this machine has the credentials that a configuration's `auth` asks for."""

import logging
from collections.abc import Iterator
from threading import Thread
from time import monotonic

from fastproxy.config.auth import CLOUDS
from fastproxy.config.problems import Problem
from fastproxy.config.schema import Config
from fastproxy.services.credentials import renewal
from fastproxy.services.credentials.signers import signer_for
from fastproxy.upstream.errors import NoCredentials


def missing_credentials(config: Config) -> Iterator[Problem]:
    """Asks each cloud's library once. A missing library is already among a file's warnings."""
    wanted = {
        name: signer.credentials
        for name, provider in config.providers.items()
        if provider.enabled and provider.auth and CLOUDS[provider.auth.cloud].is_installed
        if (signer := signer_for(provider))
    }
    renewal.log.addHandler(logging.NullHandler())  # Or each problem would be printed twice.
    threads = [Thread(target=each.renew, daemon=True) for each in set(wanted.values())]
    deadline = monotonic() + renewal.LONGEST_WAIT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - monotonic())
    for name, credentials in wanted.items():
        try:
            credentials.token_now()
        except NoCredentials as lack:
            yield Problem(("providers", name, "auth"), f"this machine {lack}")
