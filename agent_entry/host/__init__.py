"""What the Mercury host gives a container, and what it wants back."""
