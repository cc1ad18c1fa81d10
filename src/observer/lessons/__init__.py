"""What happens to a lesson, from its proposal to its files."""
