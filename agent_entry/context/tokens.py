"""Estimate tokens without a tokenizer."""

import math


def estimate_tokens(text: str) -> int:
    """Count a quarter token per character, plus 0.45 for each UTF-8 byte beyond its first.

    That gives Hebrew, Arabic and Cyrillic 0.7 a letter, Chinese 1.15 and an emoji 1.6.
    """
    extra_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return math.ceil(len(text) / 4 + extra_bytes * 0.45)
