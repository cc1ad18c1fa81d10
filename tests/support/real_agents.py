"""Drives the real clients in a test's home, against the scripted server."""

import json
import subprocess

import tomlkit

from support.model_server import Reply
from support.world import tool


class Agents:
    def __init__(self, world, server):
        self.world, self.server = world, server
        server.answer = Reply("Done.")
        for name in ("node", "claude", "codex", "gemini"):
            (world.bin / name).symlink_to(tool(name))
        # Whatever else a client tries to reach ends at our server too.
        proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), server.url)
        self.env = proxies | {
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "PATH": f"{world.bin}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
        }
        provider = {
            "name": "test",
            "base_url": f"{server.url}/v1",
            "env_key": "TEST_KEY",
            "wire_api": "responses",
        }
        codex = {
            "model_provider": "test",
            "approval_policy": "never",
            "sandbox_mode": "workspace-write",
            # Or its sandbox briefly puts a .git into /tmp, which makes other tests' folders a repository.
            "sandbox_workspace_write": {"exclude_slash_tmp": True},
            "check_for_update_on_startup": False,
        }
        gemini = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        for name, text in {
            ".claude/settings.json": json.dumps({"permissions": {"allow": ["Bash", "mcp__observer"]}}),
            ".codex/config.toml": tomlkit.dumps(
                codex | {"analytics": {"enabled": False}, "model_providers": {"test": provider}}
            ),
            ".gemini/settings.json": json.dumps(gemini),
        }.items():
            (world.home / name).parent.mkdir()
            (world.home / name).write_text(text)
        world.commit_all()

    def _run(self, command, script, **variables):
        """Returns the bodies of the requests that the client made."""
        first = len(self.server.requests)
        self.server.script = list(script)
        done = subprocess.run(
            command,
            cwd=self.world.project,
            env=self.world.env | self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert self.server.requests[first:]
        return self.server.requests[first:]

    def claude(self, prompt, *script, options=()):
        variables = {
            "ANTHROPIC_BASE_URL": self.server.url,
            "ANTHROPIC_API_KEY": "test",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        return self._run(
            [tool("claude"), "-p", "--permission-mode", "manual", *options, prompt], script, **variables
        )

    def codex(self, prompt, *script, options=()):
        return self._run([tool("codex"), "exec", *options, prompt], script, TEST_KEY="test")

    def gemini(self, prompt, *script, options=(), mode="yolo"):
        command = [
            tool("gemini"),
            "--skip-trust",
            "-m",
            "gemini-2.5-flash",
            "--approval-mode",
            mode,
            *options,
            "-p",
            prompt,
        ]
        return self._run(command, script, GOOGLE_GEMINI_BASE_URL=self.server.url, GEMINI_API_KEY="test")

    def trust_codex_hooks(self):
        """What /hooks does when the user agrees, with the hashes that Codex itself computes."""
        requests = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.world.project)]}},
        ]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [tool("codex"), "app-server"],
            env=self.world.env | self.env,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as codex:
            codex.stdin.write("".join(json.dumps(request) + "\n" for request in requests))
            codex.stdin.flush()
            listed = next(reply for reply in map(json.loads, codex.stdout) if reply.get("id") == 2)
        states = {
            hook["key"]: {"trusted_hash": hook["currentHash"]}
            for hook in listed["result"]["data"][0]["hooks"]
        }
        with (self.world.home / ".codex" / "config.toml").open("a") as config:
            config.write("\n" + tomlkit.dumps({"hooks": {"state": states}}))


def bash(command):
    return Reply(call=("Bash", {"command": command}))


def codex_shell(command):
    return Reply(call=("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))"))


def gemini_shell(command):
    return Reply(call=("run_shell_command", {"command": command}))
