"""Start pi, and exchange events with it."""
