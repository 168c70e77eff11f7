"""One file for each kind of head, and how heads are scored."""
