"""Prove that an image holds this code and works."""

# The tag that build.sh gives by default.
IMAGE = "mercury-agent:python"
