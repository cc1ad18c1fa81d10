"""The former names of the locks in core/files.py."""

from observer.core.files import is_locked as is_held
from observer.core.files import lock as hold
from observer.core.files import lock_holder as holder

__all__ = ["hold", "holder", "is_held"]
