"""Earlier names of functions, for the modules that still import them from here."""

from observer.recall.briefing_text import bullet
from observer.recall.fixes import error_terms, is_same_failure
from observer.recall.freshness import file_digest, is_fresh

__all__ = ["bullet", "error_terms", "file_digest", "is_fresh", "is_same_failure"]
