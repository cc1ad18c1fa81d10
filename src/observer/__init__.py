"""Learns from your corrections to coding agents. Kept empty: the hook imports it on every call."""

__version__ = "0.3.0"
