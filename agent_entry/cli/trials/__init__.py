"""Run the bot on a scratch copy of a space, to test its replies and find what causes them.

`worker` and what it imports also run in the image, which has neither rich nor the Docker SDK.
"""
