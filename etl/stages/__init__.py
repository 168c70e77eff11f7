"""The PTransforms. Each only wires together plain functions from the other folders."""
