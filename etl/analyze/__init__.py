"""The second pass: from the training rows to the statistics and the transform graph."""
