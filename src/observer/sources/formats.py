"""The formats that we read, and how a file's format is told from its content."""

from observer.sources.claude_code import ClaudeCode
from observer.sources.observations import Observations
from observer.sources.reader import Reader

READERS: dict[str, type[Reader]] = {reader.agent: reader for reader in (ClaudeCode, Observations)}
