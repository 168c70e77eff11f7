"""The default model, and the call that builds a user's own."""
