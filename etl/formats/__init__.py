"""One file for each source format, from bytes to Arrow columns."""
