"""The ways to reach a model, and the process that calls them."""
