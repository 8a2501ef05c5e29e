"""The agent loop: models, attempts, tools and subagents."""
