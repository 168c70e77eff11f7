"""The steps of the transform graph that kinds of features and heads share."""
