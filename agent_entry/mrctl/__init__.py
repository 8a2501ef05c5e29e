"""The agent's command line for the Mercury host API.

The agent calls it often and start-up is most of each call, so it imports very little: no argparse,
dataclasses, pathlib, typing or urllib. tests/mrctl/test_program.py holds the list.
"""
