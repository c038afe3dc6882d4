"""Fixing the catalog's prices into a configuration, so that no upgrade changes a bill unseen."""

from collections.abc import Callable, Iterator, Sequence

from fastproxy.config.catalog import Entry
from fastproxy.config.pricing import CatalogEntry, Prices
from fastproxy.config.problems import InvalidConfig, Location, Problem
from fastproxy.config.schema import Backend, Config
from fastproxy.config.vendors.table import VENDORS

LookUp = Callable[[Sequence[str]], dict[str, Entry]]

_VENDOR_NAMES = {id(row): name for name, row in VENDORS.items() if row.catalog}


def catalog_name(config: Config, name: str, backend: Backend) -> str | None:
    """Under which `vendor/model` the catalog is asked about one backend of the model `name`."""
    model = config.models[name]
    if written := backend.price_from or model.price_from:
        return written
    if not config.prices.catalog or (provider := config.providers[backend.provider]).local:
        return None
    vendor, upstream = _VENDOR_NAMES.get(id(provider.seller)), backend.model or model.model or name
    return vendor and f"{vendor}/{'*' if '*' in upstream else upstream}"


def entries_for(config: Config, name: str) -> dict[str, CatalogEntry]:
    """The fixed entries of a catalog name: one at most, unless it is a wildcard."""
    fixed = config.prices.fixed
    if name.endswith("/*"):
        return {key: entry for key, entry in fixed.items() if key.startswith(f"{name} ")}
    return {name: fixed[name]} if name in fixed else {}


def with_fixed_prices(config: Config, look_up: LookUp) -> Config:
    """Keeps the entries that are there and in use, and adds those that are missing."""
    users = list(_users_of_the_catalog(config))
    names = list(dict.fromkeys(name for name, _ in users))
    fixed = {key: entry for name in names for key, entry in entries_for(config, name).items()}
    if missing := [name for name in names if not entries_for(config, name)]:
        fixed |= {key: CatalogEntry(**entry) for key, entry in look_up(missing).items()}
    if fixed != config.prices.fixed:
        written = config.prices.model_dump(include={"catalog"}, exclude_unset=True)
        prices = Prices(**written, fixed=fixed) if fixed else Prices(**written)
        config = config.model_copy(update={"prices": prices})
    unknown = {
        location: Problem(location, f"the catalog has no `{name}`; write its prices instead")
        for name, location in users
        if location and not entries_for(config, name)
    }
    if unknown:
        raise InvalidConfig(list(unknown.values()))
    return config


def _users_of_the_catalog(config: Config) -> Iterator[tuple[str, Location]]:
    """Each backend's catalog name, and where a `price_from` asks for it, if one does."""
    for name, model in config.models.items():
        for index, backend in enumerate(model.backends):
            if wanted := catalog_name(config, name, backend):
                inner: Location = ("backends", index) if backend.price_from else ()
                is_asked = backend.price_from or model.price_from
                yield wanted, ("models", name, *inner, "price_from") if is_asked else ()
