import subprocess
import sys
from types import SimpleNamespace

from observer.agents.spec import AGENTS
from observer.config.backends import BACKENDS, Backend
from observer.config.settings import Curator, Home
from observer.curator import backends
from observer.curator.backends.protocol import Login, Recipient
from observer.install import curators


def test_a_second_client_needs_only_a_module_and_a_table_entry(world, monkeypatch):
    def login(curator, variables):
        return Login(variables, Recipient("https://other.example", organization="Shop"), (), uses_plan=True)

    monkeypatch.setitem(sys.modules, f"{backends.__name__}.other_cli", SimpleNamespace(login=login))
    entry = Backend("other-cli", "", client=AGENTS["codex"], plan="Other")
    monkeypatch.setitem(BACKENDS, entry.name, entry)
    (world.bin / "codex").touch(0o755)
    monkeypatch.setenv("PATH", str(world.bin))
    terms = curators.terms(Home(), Curator(entry.name, "some-model"), personal_files=False)
    assert "https://other.example (Shop)" in terms["To"] and "Codex" in terms["Cost"]
    assert "Claude" not in str(terms)


def test_finding_a_login_imports_no_sdk(world):
    script = """
import sys
from observer.config.backends import BACKENDS
from observer.config.settings import Curator
from observer.curator import run
from observer.curator.backends.protocol import find_login, load

for backend in BACKENDS.values():
    if backend.client:
        load(backend)
    elif backend.module:
        find_login(Curator(backend.name), {})
assert not {"anthropic", "openai"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], env=world.env, check=True)
