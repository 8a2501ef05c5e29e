"""Turn a run's inputs into the layers of its prompts. Nothing here uses a process or network."""
