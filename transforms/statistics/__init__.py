"""Summaries that merge exactly, and what is read from them for the report and for drift."""
