"""Erasing lessons and history from every place where we keep them."""
