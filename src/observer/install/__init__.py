"""What `setup` changes, the service, and `doctor`."""
