"""How the Mercury host reads an error."""

import re

_MESSAGES = {
    "authentication": r"\b40[13]\b|authenticat|unauthorized",
    "billing": r"quota|billing|credit|\b402\b",
    "rate limit": r"rate.?limit|\b429\b",
    "outage": r"\b50[234]\b|timeout",
}


def host_message(error):
    """Which canned message the user would get: the first whose keyword is in the error."""
    assert len(error) < 500
    assert "\n" not in error
    found = (name for name, keywords in _MESSAGES.items() if re.search(keywords, error, re.I))
    return next(found, "generic")
