"""What a person calls: one function for each command."""

__all__: list[str] = []
