"""Released names of `ops.views.story`."""

from agent_entry.released.views_bill import TOKEN_COLUMNS, TOKEN_NOTE, token_rows

__all__ = ["TOKEN_COLUMNS", "TOKEN_NOTE", "token_rows"]
