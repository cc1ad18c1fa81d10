"""One module a model API. Those that need an SDK are imported in the worker process only."""
