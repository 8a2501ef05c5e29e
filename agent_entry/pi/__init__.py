"""Start pi, and read what it says."""
