"""The first pass: from a source's files to checked rows."""
