"""The record of a run: one JSON line for each thing that happens."""
