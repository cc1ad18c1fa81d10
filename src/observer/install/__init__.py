"""What `setup` changes: hooks in the agents, the choice of a curator, and the service."""
