"""The curator that asks a model."""
