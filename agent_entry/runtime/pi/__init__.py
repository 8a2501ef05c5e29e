"""Install and start pi, and exchange events with it."""
