"""The third pass: from staged rows to shuffled shards."""
