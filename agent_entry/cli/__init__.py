"""The operator's commands. None of this goes into the image."""
