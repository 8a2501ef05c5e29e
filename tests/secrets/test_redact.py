import pytest

from agent_entry.trace.redact import Redactor

LONG, SHORT = "dummy-value-123", "dummy-123"


@pytest.mark.parametrize(
    ("name", "value", "in_reply", "in_records"),
    [
        *((name, LONG, True, True) for name in ("A_KEY", "TOKEN_2", "SECRET", "DB_PASSWORD")),
        *((name, LONG, True, True) for name in ("SMTP_PASS", "github_pat", "A_CREDENTIAL_B")),
        *((name, LONG, True, True) for name in ("PGPASSWORD", "apiKey", "x-api-key")),
        *((name, LONG, False, True) for name in ("KEYBOARD", "MONKEY", "SESSION_NAME")),
        *((name, LONG, False, False) for name in ("PATH", "BYPASS", "PATTERN")),
        ("SMTP_PASS", SHORT, False, True),
        ("SMTP_PASS", "dummy", False, False),
    ],
)
def test_what_counts_as_a_secret(name, value, in_reply, in_records):
    for variables in ({name: value}, {"CONFIG": f'{{"a": [{{"{name}": "{value}"}}]}}'}):
        redactor = Redactor(variables)
        assert redactor.reply(f"({value})") == ("([redacted])" if in_reply else f"({value})")
        assert redactor.text(f"({value})") == ("([redacted])" if in_records else f"({value})")


@pytest.mark.parametrize(
    ("url", "said", "masked"),
    [
        ("pg://bot:dummy%2Fpass@db/x", "dummy/pass, dummy%2Fpass", "[redacted], [redacted]"),
        ("redis://:dummy@pass@db", "redis://:dummy@pass@db", "redis://:[redacted]@db"),
        ("amqp://bot:dummy/pass@mq", "dummy/pass", "[redacted]"),
        ("pg://bot:cat@db", "A cat: pg://bot:cat@db", "A cat: pg://bot:[redacted]@db"),
        ("pg://postgres:postgres@db", "postgres:postgres@db", "postgres:[redacted]@db"),
        ("pg://a:dummy-one@x,pg://b:dummy-two@y", "dummy-one dummy-two", "[redacted] [redacted]"),
        ("https://site:8080/@me", "https://site:8080/@me", "https://site:8080/@me"),
    ],
)
def test_a_password_in_a_url(url, said, masked):
    redactor = Redactor({"DATABASE_URL": url})
    assert redactor.reply(said) == redactor.text(said) == masked
