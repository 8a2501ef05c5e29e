"""Turn a run's inputs into the blocks of its prompts. Nothing here uses a process or network."""
