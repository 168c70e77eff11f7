"""How a person starts fullpass: the command line."""

__all__: list[str] = []
