"""All that a run needs, and all that goes into the image."""
