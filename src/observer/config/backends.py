"""The table of the backends that a curator can use, and the prices of known models."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from observer.agents.spec import AGENTS, Agent

DEFAULT_MODEL = "claude-haiku-5-5"
CLIENTS_CHOICE = "auto"  # as curator.model: use the model that is set in the client


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    long_prompt_tokens: int = 0  # above this many input tokens, both cost `long_prompt_factor` times as much
    long_prompt_factor: float = 1

    def of(self, input_tokens: int, output_tokens: int) -> float:
        factor = self.long_prompt_factor if input_tokens > self.long_prompt_tokens else 1
        return (input_tokens * self.input + output_tokens * self.output) * factor / 1e6


_PRICES = {
    "claude-haiku-5-5": Price(0.10, 0.50, 100_000, 5),
    "claude-haiku-4-5": Price(1.0, 5.0),
    "claude-sonnet-5-6": Price(2.0, 10.0),
    "claude-opus-5-6": Price(4.0, 20.0),
    "gpt-5.4-mini": Price(0.75, 4.50),
    "gpt-6-luna": Price(0.10, 0.50),
    "gemini-3.5-flash-lite": Price(0.30, 2.50),
}
# For a hosted model that is not listed. It is set high, so that the budget is not exceeded.
ASSUMED_PRICE = Price(15.0, 75.0)


def plain_name(model: str) -> str:
    """Return a model's name without the vendor, region, date and version that clouds and gateways add."""
    return re.sub(r"^.*(/|anthropic\.)|([-@]20\d\d|-v\d|\[).*", "", model)


def listed_price(model: str) -> Price | None:
    return _PRICES.get(plain_name(model))


class Backend(NamedTuple):
    name: str
    summary: str  # for the menu of `setup`
    client: Agent | None = None  # the agent whose program and login it uses
    plan: str = ""  # the name of the subscription that pays for a client's calls
    login_tokens: tuple[str, ...] = ()  # variables that a plan's terms do not let other software store
    package: str = ""  # an optional dependency, installed by the extra of the same name
    key_variables: tuple[str, ...] = ()  # any one of them will do
    header_variables: tuple[str, ...] = ()  # they may hold a gateway's key
    account_variables: tuple[str, ...] = ()  # stored and dropped together with the key and the address
    address_variable: str = ""
    default_address: str = ""
    vendor: str = ""  # who is at the default address
    default_model: str = DEFAULT_MODEL
    serves_any_model: bool = False  # including free ones, and ones with a small context
    may_run_locally: bool = False  # at a local address, a model of unknown price is the user's own
    strict_schema: bool = True  # the API enforces the reply's schema, and needs every field to be required
    sign_in: str = ""  # the remedy for a missing or refused login
    also_sent: str = ""  # what the client adds to each call
    added_tokens: int = 0  # the approximate size of that
    training: str = ""  # when the recipient may train on what it gets

    @property
    def module(self) -> str:
        """Its module in curator/backends/, or "" if it calls no model."""
        return "" if self is OFFLINE else self.name.replace("-", "_")

    @property
    def title(self) -> str:
        return self.client.title if self.client else self.name

    @property
    def secret_variables(self) -> tuple[str, ...]:
        return (*self.key_variables, *self.header_variables)

    def has_key(self, environment: Mapping[str, str]) -> bool:
        return any(name in environment for name in self.key_variables)

    def address(self, base_url: str, environment: Mapping[str, str]) -> str:
        return base_url or environment.get(self.address_variable) or self.default_address


_SET_KEY = "Set a valid {}, then run `observer setup` so that the service has it too."
ANTHROPIC = Backend(
    "anthropic",
    "Anthropic's API, with your key",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    header_variables=("ANTHROPIC_CUSTOM_HEADERS",),
    address_variable="ANTHROPIC_BASE_URL",
    default_address="https://api.anthropic.com",
    vendor="Anthropic",
    sign_in=_SET_KEY.format("ANTHROPIC_API_KEY"),
)
CLAUDE_CLI = ANTHROPIC._replace(
    name="claude-cli",
    summary="Claude, through your Claude Code login",
    client=AGENTS["claude-code"],
    plan="Claude",
    login_tokens=("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN"),
    strict_schema=False,
    sign_in="Run `claude` and log in with /login.",
    also_sent="the date, your operating system, and ids of your account and installation",
    training="On a personal plan, Anthropic may train on it unless you have turned that off.",
)
CODEX_CLI = Backend(
    "codex-cli",
    "GPT, through your Codex login",
    client=AGENTS["codex"],
    plan="ChatGPT",
    login_tokens=("CODEX_ACCESS_TOKEN",),
    key_variables=("CODEX_API_KEY",),
    default_model="gpt-6-luna",
    may_run_locally=True,
    sign_in="Run `codex login`.",
    also_sent="your global AGENTS.md, not redacted, and its installation id",
    added_tokens=2000,  # it sends the system prompt twice
    training="On a free or personal ChatGPT plan, OpenAI may train on it unless you have turned that off.",
)
COPILOT_CLI = Backend(
    "copilot-cli",
    "a small model, through your Copilot CLI login",
    client=AGENTS["copilot"],
    plan="Copilot",
    login_tokens=("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"),
    address_variable="COPILOT_PROVIDER_BASE_URL",
    default_model="gpt-6-luna",
    may_run_locally=True,
    strict_schema=False,
    sign_in="Run `copilot login`.",
    also_sent="its own system prompt, the time, your operating system and a temporary path",
    added_tokens=2600,
    training="On a free or personal Copilot plan, GitHub may train on it unless you have turned that off.",
)
OPENCODE_CLI = Backend(
    "opencode-cli",
    "the model that you use in OpenCode",
    client=AGENTS["opencode"],
    default_model=CLIENTS_CHOICE,
    may_run_locally=True,
    strict_schema=False,
    sign_in="Run `opencode auth login`.",
    also_sent="the date, your operating system, a temporary path and, in version 1, your global "
    "instruction files, not redacted",
    added_tokens=300,
    training="The provider of a free model, such as OpenCode's own, may train on it.",
)
OPENAI = Backend(
    "openai",
    "Ollama, llama.cpp, OpenAI or another server with its API",
    package="openai",
    key_variables=("OPENAI_API_KEY",),
    account_variables=("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    address_variable="OPENAI_BASE_URL",
    default_address="https://api.openai.com/v1",
    vendor="OpenAI",
    default_model="gpt-5.4-mini",
    serves_any_model=True,
    sign_in=_SET_KEY.format("OPENAI_API_KEY"),
    may_run_locally=True,
)
# Only with a key: Gemini CLI's login may not be used by other software.
GEMINI = Backend(
    "gemini",
    "Google's Gemini API, with your key",
    key_variables=("GEMINI_API_KEY",),
    address_variable="GOOGLE_GEMINI_BASE_URL",
    default_address="https://generativelanguage.googleapis.com",
    vendor="Google",
    default_model="gemini-3.5-flash-lite",
    sign_in=_SET_KEY.format("GEMINI_API_KEY"),
    training="With a key on the free tier, Google may train on it, and people there may read it.",
)
OFFLINE = Backend("offline", "built-in rules: free and private, but they miss most lessons")
# In the order in which `setup` recommends them.
BACKENDS = {
    backend.name: backend
    for backend in (CLAUDE_CLI, CODEX_CLI, COPILOT_CLI, OPENCODE_CLI, ANTHROPIC, OPENAI, GEMINI, OFFLINE)
}
LOGIN_TOKENS = [name for backend in BACKENDS.values() for name in backend.login_tokens]
