"""The job file: its sections, how it is read and stored, and its schema."""
