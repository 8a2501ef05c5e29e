"""The record of a run: one JSON line for each thing that happens."""

# The trace format's version. It is defined here so that an untraced run need not import the schema.
VERSION = 1
