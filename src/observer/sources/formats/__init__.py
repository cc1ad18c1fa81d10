"""The formats that we read."""

from collections.abc import Callable

from observer.sources.formats import opencode
from observer.sources.formats.claude_code import ClaudeCode
from observer.sources.formats.codex import Codex
from observer.sources.formats.copilot import Copilot
from observer.sources.formats.cursor import CursorAgent
from observer.sources.formats.gemini import Gemini
from observer.sources.formats.observations import Observations
from observer.sources.reader import Reader, Source

# Files of lines are known by their content.
READERS: dict[str, type[Reader]] = {
    reader.agent: reader for reader in (ClaudeCode, Codex, Gemini, Copilot, CursorAgent, Observations)
}
# Agents that keep their sessions in a database, by the name of its file.
DATABASES: dict[str, Callable[[str], Source]] = {"opencode.db": opencode.Database}
