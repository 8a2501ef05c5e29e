"""Read a model's last message: is it an answer, or which failure is it?"""

from agent_entry import keep_released_names

keep_released_names(__name__)
