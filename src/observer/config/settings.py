"""Settings: the defaults, then config.toml, then OBSERVER_<SECTION>_<KEY>."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from observer.config.backends import BACKENDS, DEFAULT_MODEL, OFFLINE, Backend
from observer.core import files
from observer.core.errors import ObserverError, UsageError

_RETIRED = "recall.session_limit"
_TYPE_NAMES = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "str": "text",
    "array": "a list",
}

Amount = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0, le=30 * 86400)]


class Home:
    """The paths in observer's own folder."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("OBSERVER_HOME") or "~/.observer")).expanduser().absolute()
        self.config = self.root / "config.toml"
        self.phrases = self.root / "phrases.toml"
        self.credentials = self.root / "credentials.env"
        self.sync_key = self.root / "sync.key"
        self.database = self.root / "observer.db"
        self.spare = self.root / "active-lessons.json"
        self.observations = self.root / "observations.jsonl"
        self.rotated_observations = self.root / "observations.1.jsonl"
        self.drafts = self.root / "drafts"
        self.instincts = self.root / "instincts"
        self.backups = self.root / "backups"
        self.log = self.root / "logs" / "observer.log"
        self.snapshot = self.root / "recall" / "snapshot-3"  # the hook names it too
        self.recall_sessions = self.root / "recall" / "sessions"
        self.notes = self.root / "recall" / "notes"
        self.launcher = self.root / "bin" / "hook"
        self.analyzing_lock = self.root / ".analyzing.lock"
        self.daemon_lock = self.root / ".daemon.lock"

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.root.stat().st_mode & 0o077:
            self.root.chmod(0o700)


class Curator(Struct):
    backend: str = OFFLINE.name
    model: str = DEFAULT_MODEL
    base_url: str = ""
    daily_budget_usd: Amount = 0.5
    daily_token_limit: Count = 1_000_000  # the cap for a model with no known price
    daily_call_limit: Count = 5  # for the daemon, where a plan counts requests
    input_usd_per_mtok: Amount = 0  # with the next, a price for such a model
    output_usd_per_mtok: Amount = 0
    window_chars: Count = 0  # 0: the backend's own size

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise ValueError(f"Choose one of {', '.join(BACKENDS)}")

    @property
    def provider(self) -> Backend:
        return BACKENDS[self.backend]

    @property
    def uses_model(self) -> bool:
        return bool(self.provider.module)


class Daemon(Struct):
    interval_secs: Seconds = 300
    quiet_secs: Amount = 60
    watchdog_secs: Seconds = 120


class Observe(Struct):
    skip_paths: list[str] = field(default_factory=lambda: [".eval-trials"])
    extra_sources: list[str] = []
    retention_days: Amount = 90


class Recall(Struct):
    session_bytes: Count = 16_000
    inject_activated_instincts: bool = True


class Sync(Struct):
    folder: str = ""


class Settings(Struct):
    curator: Curator = field(default_factory=Curator)
    daemon: Daemon = field(default_factory=Daemon)
    observe: Observe = field(default_factory=Observe)
    recall: Recall = field(default_factory=Recall)
    sync: Sync = field(default_factory=Sync)

    def flat(self) -> dict[str, Any]:
        return _flatten(msgspec.to_builtins(self))

    def with_backend(self, backend: str | None) -> "Settings":
        if backend is None:
            return self
        curator = replace(self.curator, backend=_checked("curator.backend", backend, "--curator"))
        if curator.model == self.curator.provider.default_model:
            curator.model = curator.provider.default_model
        return replace(self, curator=curator)


def variable(key: str) -> str:
    return "OBSERVER_" + key.replace(".", "_").upper()


def load(home: Home, *, overrides: bool = True) -> Settings:
    settings = Settings()
    given = [(key, value, str(home.config)) for key, value in _stored(home).items()]
    for name, text in os.environ.items() if overrides else ():
        section, _, key = name.removeprefix("OBSERVER_").lower().partition("_")
        if name.startswith("OBSERVER_") and section in Settings.__struct_fields__:
            given.append((f"{section}.{key}", text, name))
    for key, value, place in given:
        if key == _RETIRED:  # the upgrade may not have run yet, and it cannot remove a variable
            continue
        try:
            checked = _checked(key, value, place)
        except UsageError as error:
            raise ObserverError(str(error)) from None
        section, _, name = key.partition(".")
        setattr(getattr(settings, section), name, checked)
    if not any(key == "curator.model" and value for key, value, _ in given):
        settings.curator.model = settings.curator.provider.default_model
    return settings


def save(home: Home, key: str, text: str) -> Any:
    value = _checked(key, text, "the command")
    _stored(home)  # reports a syntax error
    section, _, name = key.partition(".")
    with _editing(home) as document:
        document.setdefault(section, {})[name] = value
    return value


def remove_retired(home: Home) -> None:
    """Remove the setting that no longer exists from config.toml."""
    if _RETIRED in _stored(home):
        section, _, name = _RETIRED.partition(".")
        with _editing(home) as document:
            del document[section][name]


@contextmanager
def _editing(home: Home) -> Iterator[Any]:
    """Edit config.toml, keeping the user's comments and order."""
    import tomlkit

    document = tomlkit.parse(files.read_text(home.config) if home.config.exists() else "")
    yield document
    home.create()
    files.replace(home.config, tomlkit.dumps(document))


def require_key(key: str, place: str) -> Any:
    """Return a setting's default, or raise an error that names the nearest setting."""
    defaults = Settings().flat()
    if key in defaults:
        return defaults[key]
    import difflib

    nearest = difflib.get_close_matches(key, defaults, n=1, cutoff=0.5)
    remedy = f"Did you mean {nearest[0]}?" if nearest else "`observer config get` lists the settings."
    raise UsageError(f"Unknown setting {key} in {place}. {remedy}")


def _stored(home: Home) -> dict[str, Any]:
    try:
        return _flatten(tomli.loads(files.read_text(home.config)))
    except FileNotFoundError:
        return {}
    except tomli.TOMLDecodeError as error:
        raise ObserverError(f"Cannot read {home.config}: {error}. Correct that line.") from None


def _flatten(sections: dict[str, Any]) -> dict[str, Any]:
    flat = {}
    for section, values in sections.items():
        if isinstance(values, dict):
            flat.update({f"{section}.{name}": value for name, value in values.items()})
        else:
            flat[section] = values
    return flat


def _checked(key: str, value: Any, place: str) -> Any:
    default = require_key(key, place)
    section, _, name = key.partition(".")
    try:
        if isinstance(default, list) and isinstance(value, str):
            if value.lstrip().startswith("["):
                value = tomli.loads(f"v={value}")["v"]
            else:
                value = [item.strip() for item in value.split(",") if item.strip()]
        return getattr(msgspec.convert({name: value}, type(getattr(Settings(), section)), strict=False), name)
    except (msgspec.ValidationError, tomli.TOMLDecodeError) as error:
        expected = re.sub(r"`(\w+)`", lambda match: _TYPE_NAMES.get(match[1], match[0]), str(error))
        expected = re.split(" - at |, got", expected)[0]
        raise UsageError(
            f"Bad value {value!r} for {key} in {place}. {expected}; the default is {default!r}."
        ) from None
