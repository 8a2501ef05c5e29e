"""From what a run is given to the blocks of its prompts. No process, no network."""
