"""Configurations with prices and payers, and what the gateway says was spent."""

import itertools
from collections import Counter

from .client import bearer
from .configs import callers, chain, key_of

_numbers = itertools.count(1)

FREE = {"input_per_mtok": 0, "output_per_mtok": 0}
# A prompt token costs 1,000 nano-dollars, a cached one 100, and one of output 10,000.
METERED = {"input_per_mtok": 1, "cached_input_per_mtok": 0.1, "output_per_mtok": 10}


def each_call(usd):
    return {"per_request_usd": usd}


def unused_name():
    """A new name. Spend outlives a configuration, so tests on one gateway share no account."""
    return f"payer{next(_numbers)}"


def as_(principal):
    return bearer(key_of(principal))


def priced(folder, prices, principals, **sections):
    """`chain` over the upstreams in `prices`, with further fields for each model and principal."""
    access = callers(folder, **{name: {} for name in principals})
    config = chain(*prices, **access, **sections)
    for mock, fields in prices.items():
        config["models"][mock.name] |= fields
    for name, fields in principals.items():
        config["principals"][name] |= fields
    return config


def rows_of(gateway, **filters):
    """The ledger's rows, oldest first."""
    page = gateway.admin.get("/api/stats/requests", params={"limit": 10_000, **filters})
    return page.raise_for_status().json()["requests"][::-1]


def bill_of(gateway, **filters):
    page = gateway.admin.get("/api/stats/usage", params={"from": "2d", **filters})
    return page.raise_for_status().json()["total"]


def metric(gateway, name):
    """The sum over all of a family's labels."""
    lines = gateway.admin.get("/metrics").raise_for_status().text.splitlines()
    prefixes = (f"fastproxy_{name} ", f"fastproxy_{name}{{")
    values = [float(line.rpartition(" ")[2]) for line in lines if line.startswith(prefixes)]
    assert values, f"/metrics has no {name}"
    return sum(values)


def statuses(responses):
    return Counter(each.status_code for each in responses)


def code_of(response):
    return response.status_code, response.json().get("error", {}).get("code")
