"""Checking a guard, and compiling it for the hook."""
