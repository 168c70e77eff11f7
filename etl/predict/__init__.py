"""Applies an export to rows."""
