"""The table of curators. A model's backend also has a module, in curator/model/backends/."""

import importlib.util
import shutil
from collections.abc import Mapping
from typing import NamedTuple

DEFAULT_MODEL = "claude-haiku-5-5"


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    long_prompt_tokens: int = 0  # above this many input tokens, both cost `long_prompt_factor` times as much
    long_prompt_factor: float = 1


class Backend(NamedTuple):
    name: str
    summary: str  # what choosing it means, for `setup`
    module: str = ""  # none: it asks no model
    program: str = ""  # one that it runs
    package: str = ""  # one that comes with the extra of the same name
    key_variable: str = ""
    needs_key: bool = False
    address_variable: str = ""
    default_model: str = ""
    prices: Mapping[str, Price] = {}  # a model that is not here is capped by tokens
    window_chars: int = 60_000
    has_small_context: bool = False  # so the reply is bounded by the window's size

    def missing(self, environment: Mapping[str, str]) -> tuple[str, str] | None:
        """What keeps it from working here, and the remedy."""
        if self.program and not shutil.which(self.program):
            return f"{self.program} is not on the PATH.", "Install it, then run `observer setup`."
        if self.package and not importlib.util.find_spec(self.package):
            return f"The {self.package} package is missing.", f"Install the [{self.package}] extra."
        if self.needs_key and self.key_variable not in environment:
            return f"{self.key_variable} is not set.", "Set it, then run `observer setup`."
        return None


_CLAUDE_PRICES = {
    "claude-haiku-5-5": Price(0.10, 0.50, 100_000, 5),
    "claude-haiku-4-5": Price(1.0, 5.0),
    "claude-haiku-4-5-20251001": Price(1.0, 5.0),
}
OFFLINE = Backend("offline", "built-in rules; free, and nothing leaves this machine")
_ALL = (
    OFFLINE,
    Backend(
        "anthropic",
        "finds much more; sends redacted excerpts to Anthropic with your key, within a daily budget",
        module="anthropic",
        key_variable="ANTHROPIC_API_KEY",
        needs_key=True,
        address_variable="ANTHROPIC_BASE_URL",
        default_model=DEFAULT_MODEL,
        prices=_CLAUDE_PRICES,
    ),
    Backend(
        "claude-cli",
        "finds much more; sends redacted excerpts through your Claude Code login",
        module="claude_cli",
        program="claude",
        key_variable="CLAUDE_CODE_OAUTH_TOKEN",
        address_variable="ANTHROPIC_BASE_URL",
        default_model=DEFAULT_MODEL,
        prices=_CLAUDE_PRICES,
    ),
    Backend(
        "openai",
        "Ollama, llama.cpp or another server that you name in curator.base_url",
        module="openai",
        package="openai",
        key_variable="OPENAI_API_KEY",
        address_variable="OPENAI_BASE_URL",
        # A local server often has 4,096 tokens for the instructions, the window and the reply together.
        window_chars=6000,
        has_small_context=True,
    ),
)
BACKENDS = {backend.name: backend for backend in _ALL}
