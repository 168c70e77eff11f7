"""Loads the functions that a job names, and notices when they change."""
