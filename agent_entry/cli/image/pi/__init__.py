"""Install and compile pi."""
