"""Finds the project of a folder that no longer exists, such as a removed worktree."""
