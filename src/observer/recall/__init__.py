"""The hook. It starts on every prompt, so it imports no module that is slow to load, not even re."""
