"""Printing, and review in the terminal."""
