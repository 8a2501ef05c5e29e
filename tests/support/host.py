"""How the Mercury host reads an error."""

import re

_MESSAGES = {
    "authentication": r"\b40[13]\b|(invalid|incorrect) api key|no api key found|unauthorized"
    r"|authentication failed|invalid authentication|access denied",
    "billing": r"quota|billing|(usage|spending) limit"
    r"|\b402\b|(insufficient|not enough|purchase( more)?|no) credit",
    "rate limit": r"rate[ _]limit|\b429\b",
    "outage": r"\b50[234]\b|timeout|timed out|ETIMEDOUT|ECONNRESET|temporarily unavailable"
    r"|overload|service unavailable|bad gateway",
}


def host_message(error):
    """Which canned message the user would get: the first whose keyword is in the error."""
    assert len(error) < 500
    assert "\n" not in error
    found = (name for name, keywords in _MESSAGES.items() if re.search(keywords, error, re.I))
    return next(found, "generic")
