"""Check that an image contains this code and works."""
