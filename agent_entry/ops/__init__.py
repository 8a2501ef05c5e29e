"""Commands for people."""

# The tag that build.sh gives by default.
IMAGE = "mercury-agent:python"
