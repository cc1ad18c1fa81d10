"""Where our state lives."""

import os
from pathlib import Path

from observer.recall import snapshot


class Home:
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
        self.snapshot = self.root / snapshot.FILE
        self.recall_sessions = self.root / "recall" / "sessions"
        self.notes = self.root / "recall" / "notes"
        self.launcher = self.root / "bin" / "hook"
        self.analyzing_lock = self.root / ".analyzing.lock"
        self.daemon_lock = self.root / ".daemon.lock"

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.root.stat().st_mode & 0o077:
            self.root.chmod(0o700)
