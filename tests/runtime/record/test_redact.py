import pytest

from agent_entry.runtime.record.redact import Redactor

LONG = "dummy-value-123"


@pytest.mark.parametrize(
    ("name", "value", "in_reply", "in_records"),
    [
        *((name, LONG, True, True) for name in ("A_KEY", "TOKEN_2", "SECRET", "DB_PASSWORD")),
        *((name, LONG, True, True) for name in ("SMTP_PASS", "github_pat", "A_CREDENTIAL_B")),
        *((name, LONG, True, True) for name in ("PGPASSWORD", "apiKey", "x-api-key")),
        *((name, LONG, False, True) for name in ("KEYBOARD", "MONKEY", "SESSION_NAME")),
        *((name, LONG, False, False) for name in ("PATH", "BYPASS", "PATTERN")),
        *((name, "dummy-42", True, True) for name in ("SMTP_PASS", "PGPASSWORD", "apiKey")),
        ("DB_PASSWORD", "Dummy!pw", True, True),
        *(("A_API_KEY", value, False, True) for value in ("not-needed", "Sunshine", "10000000")),
        *((name, "us-east-1", False, True) for name in ("SECRET_REGION", "SORT_KEY", "key")),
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


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("JIRA_PROJECT_KEY", "INFRASTRUCTURE", False),
        ("OAUTH_TOKEN_URL", "https://login.example.com/oauth2/v2.0/token", False),
        ("GOOGLE_KEY_FILE", "/run/secrets/service-account.json", False),
        ("GOOGLE_KEY_FILE", "service-account.json", False),
        ("GOOGLE_KEY_FILE", "dummyDUMMY0123456789abcdef", True),
        ("HOOK_TOKEN_URL", "https://hooks.example.com/T0/dummyDUMMY0123456789", True),
        ("OAUTH_TOKEN_URL", "https://example.com/token?code=dummy", True),
        *(
            (name, "correcthorsebattery", True)
            for name in ("DB_PASSWORD_PROD", "ENCRYPTION_KEY", "SECRET_KEY_BASE", "GITHUB_PAT")
        ),
        ("HOOK_SECRET_URL", "https://example.com/01234567-89ab-cdef-0123-456789abcdef", True),
        ("X_CREDENTIAL", "admin:DummyPw.xyz9", True),
        ("SIGNING_KEY", "dummyDUMMYdummy", True),
        ("GROQ_API_KEY", "INFRASTRUCTURE", True),
        ("DB_PASSWORD", "correcthorsebattery", True),
        ("AWS_SECRET_ACCESS_KEY", "/dummy/AbC9/dummy", True),
    ],
)
def test_a_reply_keeps_a_word_or_a_place_that_only_has_a_secret_name(name, value, masked):
    assert (Redactor({name: value}).reply(f"It is {value}.") == "It is [redacted].") == masked


def test_a_urls_password_that_is_a_common_word_is_masked_only_there():
    redactor = Redactor({"DATABASE_URL": "pg://bot:password@db/x"})
    said = redactor.reply("Reset your password. It is pg://bot:password@db/x")
    assert said == "Reset your password. It is pg://bot:[redacted]@db/x"


def test_any_other_password_of_a_url_is_masked_everywhere():
    assert (
        Redactor({"URL": "pg://bot:xkqzjwpfhd@db"}).reply("It is xkqzjwpfhd") == "It is [redacted]"
    )
