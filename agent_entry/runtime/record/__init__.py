"""What a run records: its log, its trace and its usage."""
