"""How a model is fitted, and which of its weights are kept."""
