import json

import pytest

from fastproxy.config.vendors.table import UNKNOWN, VENDORS, vendor_at
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.amendment import DISPENSABLE


@pytest.mark.parametrize("name", VENDORS)
def test_a_row_is_complete_and_its_cached_tokens_are_read(name):
    vendor = VENDORS[name]
    assert vendor.sources
    assert set(vendor.refused_fields) <= set(DISPENSABLE)
    if vendor.base_url:
        assert vendor_at(vendor.base_url, "openai") is vendor
    cached = 60
    for field in reversed(vendor.cached_tokens.split(".")):
        cached = {field: cached}
    usage = Usage()
    read = usage.read_without_cache if vendor.dialects == ("messages",) else usage.read
    read(json.dumps({"usage": {"input_tokens": 100, "output_tokens": 7} | cached}).encode())
    assert usage.cached == 60


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://eu.api.openai.com/v1", "openai"),
        ("https://ours.openai.azure.com", "azure"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "bedrock"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "bedrock"),
        ("https://us-east5-aiplatform.googleapis.com/v1", "vertex"),
        ("https://api.together.ai/v1", "together"),
        ("https://api.moonshot.cn/v1", "moonshot"),
        ("https://api.groq.com.example.test/v1", None),
    ],
)
def test_a_vendor_is_known_by_its_host(url, name):
    assert vendor_at(url, "openai") is VENDORS.get(name, UNKNOWN)
