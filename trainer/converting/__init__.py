"""From an export to one file for another runtime. The saved graph is what is converted, so no step is left out."""
