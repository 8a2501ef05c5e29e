"""Real runs on a scratch copy of a space, and what is learnt from them: causes, and test results.

`worker` and what it imports also run in the image, which has neither rich nor the Docker SDK.
"""
