"""One process's view of the endpoints that the scraper has discovered."""

import time
from collections.abc import Mapping

from fastproxy.config.schema import Provider
from fastproxy.services.snapshot.providers import Address
from fastproxy.state.endpoints import Listings

_POLL_SECONDS = 0.01


def listing_name(name: str, provider: Provider) -> str:
    """A provider that changes where it looks starts with no endpoints."""
    assert provider.discover is not None
    return f"{name}\n{provider.base_url}\n{provider.discover.file}"


class EndpointReader:
    def __init__(self, listings: Listings, longest_wait: float = 0) -> None:
        self._listings = listings
        self._longest_wait = longest_wait
        self._generation = 0
        self._known: dict[str, list[str]] = {}
        """By listing. It outlasts the listing, which a newer snapshot may already have removed."""

    def has_changed(self) -> bool:
        generation, before = self._listings.generation, self._generation
        if generation == before:
            return False
        self._generation, found = generation, self._listings.read()
        return any(n in found and found[n].serving != known for n, known in self._known.items())

    def read(self, addresses: Mapping[str, Address]) -> dict[str, list[str]]:
        """By provider. It waits for a new provider's first list, so that no request finds none."""
        providers = {name: address.provider for name, address in addresses.items()}
        names = {
            name: listing_name(name, each) for name, each in providers.items() if each.discover
        }
        new = set(names.values()).difference(self._known)
        deadline = time.monotonic() + self._longest_wait
        while new.difference(found := self._listings.read()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._known = {
            listing: found[listing].serving if listing in found else self._known.get(listing, [])
            for listing in names.values()
        }
        return {name: self._known[listing] for name, listing in names.items()}
