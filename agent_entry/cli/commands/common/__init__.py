"""What several commands share: flags, the terminal, pages, and the parts of their reports."""
