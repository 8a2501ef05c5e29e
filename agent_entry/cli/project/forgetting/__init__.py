"""Find every copy of a text, or of what is known about a member, and erase those that are ours."""
