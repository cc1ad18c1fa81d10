"""The background process, its health and its installation as a service."""
