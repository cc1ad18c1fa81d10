"""Single values, as JSON under a name."""

from typing import Any

import msgspec

from observer.store.database import Table


class Meta(Table):
    def get(self, key: str, default: Any = None) -> Any:
        stored = self._db.value("SELECT value FROM meta WHERE key = ?", key)
        return default if stored is None else msgspec.json.decode(stored)

    def set(self, key: str, value: Any) -> None:
        if value is None:
            self._db.run("DELETE FROM meta WHERE key = ?", key)
        else:
            self._db.run("REPLACE INTO meta VALUES (?, ?)", key, msgspec.json.encode(value).decode())
