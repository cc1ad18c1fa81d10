"""Keeps one person's lessons the same on all their machines, through a folder that they carry."""
