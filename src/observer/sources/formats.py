"""The formats that we read."""

from observer.sources.claude_code import ClaudeCode
from observer.sources.codex import Codex
from observer.sources.gemini import Gemini
from observer.sources.observations import Observations
from observer.sources.reader import Reader

READERS: dict[str, type[Reader]] = {
    reader.agent: reader for reader in (ClaudeCode, Codex, Gemini, Observations)
}
