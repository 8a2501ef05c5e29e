"""The record of a run: one JSON line for each thing that happens."""

# Of the format. It stands here, as the writer must not import the schema for an untraced run.
VERSION = 1
