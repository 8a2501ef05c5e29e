"""The relay: a proxy that lets tools call the host's API without holding the host's secret."""
