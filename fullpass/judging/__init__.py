"""Scores exports on labelled rows: one alone for `evaluate`, and two side by side for `compare` and the gate."""
