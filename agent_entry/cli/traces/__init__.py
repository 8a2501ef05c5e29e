"""Read, sum and compare traces."""
