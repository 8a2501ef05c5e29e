"""Errors as pi words them for providers whose wire format the scripted model does not speak."""

import pytest

from agent_entry.run.failures import Kind, provider_failure
from agent_entry.settings import Leg


@pytest.mark.parametrize(
    ("error", "status", "retry_after", "kind"),
    [
        (
            "429: Limit reached. Upgrade at https://x.example/settings/billing",
            429,
            None,
            Kind.RATE_LIMIT,
        ),
        ("429: Resource has been exhausted (e.g. check quota).", 429, None, Kind.RATE_LIMIT),
        ("429: Quota exceeded for this minute", 429, "20", Kind.RATE_LIMIT),
        ('429: {"code":"insufficient_quota"}', 429, "20", Kind.BILLING),
        ("429: You exceeded your current quota", 429, None, Kind.BILLING),
        ("400: cannot parse 'my credit card limit'", 400, None, Kind.REJECTED),
        ('{"error":{"code":400,"message":"API key not valid."}}', None, None, Kind.BAD_KEY),
        ("OpenAI API error (503): after 401 ms", None, None, Kind.OUTAGE),
        ("rate_limit_exceeded: Slow down", 200, None, Kind.RATE_LIMIT),
        ("Google prompt blocked: PROHIBITED_CONTENT", None, None, Kind.UNUSABLE),
        ("Connection error: refused after 401 ms", None, None, Kind.OUTAGE),
    ],
)
def test_an_error_is_classed_by_what_the_provider_meant(error, status, retry_after, kind):
    assert (
        provider_failure(Leg(provider="p", model="m"), error, "", status, retry_after).kind is kind
    )
