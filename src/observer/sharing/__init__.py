"""Lessons that leave or enter the home: through git, or from other tools."""
