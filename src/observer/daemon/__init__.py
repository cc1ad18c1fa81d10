"""The background process: its watcher, its schedule and its health."""
