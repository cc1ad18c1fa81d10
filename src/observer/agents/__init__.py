"""What we install in an agent: settings entries, the launcher and capture."""
