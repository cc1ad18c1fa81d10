"""The formats that we read."""

from observer.sources.formats.claude_code import ClaudeCode
from observer.sources.formats.codex import Codex
from observer.sources.formats.gemini import Gemini
from observer.sources.formats.observations import Observations
from observer.sources.reader import Reader

READERS: dict[str, type[Reader]] = {
    reader.agent: reader for reader in (ClaudeCode, Codex, Gemini, Observations)
}
