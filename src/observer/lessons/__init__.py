"""What happens to a lesson, from its proposal until it is forgotten."""
