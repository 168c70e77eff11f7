"""Rows between the passes, and where each stands: in a split, a sequence and a shard."""
