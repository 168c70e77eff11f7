"""A source's files, before their format matters."""
