"""What all packages need and no job means: errors, storage, and what is shown on a terminal."""
