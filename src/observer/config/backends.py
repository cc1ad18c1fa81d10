"""The table of curators. A model's backend also has a module, in curator/model/backends/."""

import importlib.util
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from observer.core.agents import AGENTS, Agent, ClaudeCode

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
    client: Agent | None = None  # the agent whose program and login it uses
    package: str = ""  # one that comes with the extra of the same name
    key_variables: tuple[str, ...] = ()  # any one of them will do
    needs_key: bool = False
    gateway_key_variables: tuple[str, ...] = ()  # keys that count only at another address than the default
    account_variables: tuple[str, ...] = ()  # what else belongs with a key and its address
    address_variable: str = ""
    default_address: str = ""
    vendor: str = ""  # who is at the default address
    clouds: Mapping[str, str] = {}  # variables that send the calls elsewhere, each with the recipient
    default_model: str = DEFAULT_MODEL
    prices: Mapping[str, Price] = {}  # a model that is not here is capped by tokens
    window_chars: int = 60_000
    has_small_context: bool = False  # so the reply is bounded by the window's size

    @property
    def program(self) -> str:
        return self.client.program if self.client else ""

    @property
    def key_variable(self) -> str:
        return self.key_variables[0] if self.key_variables else ""

    def has_key(self, environment: Mapping[str, str]) -> bool:
        return any(name in environment for name in self.key_variables)

    def missing(self, environment: Mapping[str, str]) -> tuple[str, str] | None:
        """What keeps it from working here, and the remedy."""
        if self.program and not shutil.which(self.program):
            return f"{self.program} is not on the PATH.", "Install it, then run `observer setup`."
        if self.package and not importlib.util.find_spec(self.package):
            return f"The {self.package} package is missing.", f"Install the [{self.package}] extra."
        if self.needs_key and not self.has_key(environment):
            return f"{self.key_variable} is not set.", "Set it, then run `observer setup`."
        return None


_CLAUDE_PRICES = {
    "claude-haiku-5-5": Price(0.10, 0.50, 100_000, 5),
    "claude-haiku-4-5": Price(1.0, 5.0),
    "claude-haiku-4-5-20251001": Price(1.0, 5.0),
}
ANTHROPIC = Backend(
    "anthropic",
    "Anthropic's API, with your key",
    module="anthropic",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    needs_key=True,
    account_variables=("ANTHROPIC_CUSTOM_HEADERS",),
    address_variable="ANTHROPIC_BASE_URL",
    default_address="https://api.anthropic.com",
    vendor="Anthropic",
    prices=_CLAUDE_PRICES,
)
CLAUDE_CLI = ANTHROPIC._replace(
    name="claude-cli",
    summary="Claude, through your Claude Code login",
    module="claude_cli",
    client=AGENTS[ClaudeCode.name],
    key_variables=("CLAUDE_CODE_OAUTH_TOKEN",),
    needs_key=False,
    gateway_key_variables=ANTHROPIC.key_variables,
    clouds={
        "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
        "CLAUDE_CODE_USE_VERTEX": "Google Cloud",
        "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    },
)
OPENAI = Backend(
    "openai",
    "Ollama, llama.cpp, OpenAI or another server with its API",
    module="openai",
    package="openai",
    key_variables=("OPENAI_API_KEY",),
    account_variables=("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    address_variable="OPENAI_BASE_URL",
    default_address="https://api.openai.com/v1",
    vendor="OpenAI",
    default_model="gpt-5.4-mini",
    # A local server often has 4,096 tokens for the instructions, the window and the reply together.
    window_chars=6000,
    has_small_context=True,
)
OFFLINE = Backend("offline", "built-in rules: free and private, but they miss most lessons")
# In the order in which `setup` recommends them.
BACKENDS = {backend.name: backend for backend in (CLAUDE_CLI, ANTHROPIC, OPENAI, OFFLINE)}
