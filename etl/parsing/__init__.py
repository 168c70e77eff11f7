"""Turns columns, as files have them, into fields, as the export takes them."""
