"""Turns waiting events into proposed lessons."""
