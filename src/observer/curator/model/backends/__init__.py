"""One module a model API. They run in the worker process only."""
