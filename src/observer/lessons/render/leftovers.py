"""Moved to blocks.py."""

from observer.lessons.render.blocks import findings, note_forgotten_skill

__all__ = ["findings", "note_forgotten_skill"]
