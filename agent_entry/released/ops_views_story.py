"""The table of tokens, which stands beside the other tables of costs."""

from agent_entry.views.bill import TOKEN_COLUMNS, TOKEN_NOTE, token_rows

__all__ = ["TOKEN_COLUMNS", "TOKEN_NOTE", "token_rows"]
