"""What `status` and `doctor` check."""
