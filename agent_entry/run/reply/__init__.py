"""Read a model's last message: is it an answer, or which failure is it?"""

from agent_entry import keep_released_names

__all__ = ["DONE", "EMPTY", "is_final", "judge", "verdict"]

keep_released_names(__name__)
