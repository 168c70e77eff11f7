"""Text files: their encoding, where their records end, and the dialect of a delimited one."""
