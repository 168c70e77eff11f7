"""From stored records to the batches that a model takes."""
