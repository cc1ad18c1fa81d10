"""Figures from real transcripts: what reaches a model, what a working day costs, and the report's counts."""

import argparse
import json
import statistics
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import msgspec
from common import Row, read, rows, share, throwaway_store

from observer.config.phrases import Phrases
from observer.config.settings import Curator, Settings
from observer.core import times
from observer.core.model import Progress
from observer.core.project import locate
from observer.curator import backlog, budget, consent
from observer.curator.run import curate, make_plan, preview
from observer.curator.stated_rules import asks_to_remember
from observer.impact import report


class SilentModel(BaseHTTPRequestHandler):
    """Keeps each request, and proposes nothing."""

    def do_POST(self) -> None:
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        content = [{"type": "text", "text": '{"proposals": []}'}]
        reply = {
            "type": "message",
            "content": content,
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: object) -> None:
        pass


def coverage(root: Path, part: str) -> None:
    server: Any = HTTPServer(("127.0.0.1", 0), SilentModel)
    server.bodies = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    chosen = Settings(Curator("anthropic", base_url=f"http://127.0.0.1:{server.server_port}"))
    with throwaway_store() as store:
        store.home.credentials.write_text("ANTHROPIC_API_KEY=for-the-local-server")
        read(store, chosen, root / part)
        consent.refresh(store)
        consent.grant_history(store, chosen, store.sessions.of_project(None))
        new = Counter(
            event.key
            for window in make_plan(store, chosen, backlog.Selection()).windows
            for event in window.new_events
        )
        curate(store, chosen, backlog.Selection())
        first = list(server.bodies)
        read(store, chosen, root / part)
        curate(store, chosen, backlog.Selection())
    sent = " ".join(" ".join(json.loads(body)["messages"][0]["content"] for body in first).split())
    typed = [row for row in rows(root / "typed-messages.jsonl") if row["file"].startswith(part)]
    print(f"\n{part or 'all agents'}")
    for channel in ["", *dict.fromkeys(row["channel"] for row in typed)]:
        starts = [" ".join(row["starts"].split()) for row in typed if channel in ("", row["channel"])]
        share(
            f"  {channel}" if channel else "typed messages that reached the model",
            sum(one in sent for one in starts),
            len(starts),
        )
    size = sum(path.stat().st_size for path in (root / part).rglob("*.json*") if path.parent != root)
    print(
        f"{len(first)} requests, {sum(map(len, first)) / size:.2%} of the transcripts' bytes; "
        f"a second scan sent {len(server.bodies) - len(first)}"
    )
    print(f"events that were new in two requests: {sum(count > 1 for count in new.values())}")


def daily_cost(root: Path) -> None:
    """Events arrive as they did, and the daemon's own plan is priced at every interval."""
    chosen = Settings(Curator("anthropic"))
    interval, quiet = chosen.daemon.interval_secs, chosen.daemon.quiet_secs
    with throwaway_store() as source:
        read(source, chosen, root)
        sessions = [
            (session, source.events.of_session(session)) for session in source.sessions.of_project(None)
        ]
        paths = {project.id: project.path for project in source.projects.all()}
        phrases = Phrases(source.home)
    asked = sum(
        one.kind == "user" and asks_to_remember(phrases, one.text) for _, events in sessions for one in events
    )
    arrivals = defaultdict(list)
    for session, events in sessions:
        for event in events:
            arrivals[int(event.at // interval) + 1].append((session, event))
    days: dict[tuple[str, int], list[float]] = defaultdict(list)
    with throwaway_store() as store:
        projects = {key: store.projects.ensure(locate(path)).id for key, path in paths.items()}
        for tick in sorted({*arrivals, *(tick + 1 for tick in arrivals)}):
            with store.transaction():
                for session, event in arrivals.get(tick, []):
                    stored = store.sessions.open(
                        session.key, session.agent, projects[session.project_id], event.at
                    )
                    store.events.add(stored, [event], Progress.NEW, 0)
            for session in store.sessions.waiting([Progress.NEW]):
                chosen.daemon.quiet_secs = 1e18 if tick * interval - session.last_at < quiet else 0
                selection = backlog.Selection(by_daemon=True, sessions=[session.key], for_estimate=True)
                for request in preview(store, chosen, selection)[0]:
                    days[session.project_id, int(tick * interval // times.DAY)].append(
                        budget.expected_cost(
                            budget.price(store, chosen.curator), budget.input_tokens(request)
                        )
                    )
                planned = make_plan(store, chosen, selection)
                store.events.advance(
                    planned.not_worth_sending + [e for window in planned.windows for e in window.new_events],
                    Progress.DONE,
                )
                store.events.add_tombstones(
                    passage.routine for window in planned.windows for passage in window.passages
                )
    calls = [cost for costs in days.values() for cost in costs]
    totals, busiest = [sum(costs) for costs in days.values()], max(days.values(), key=sum)
    print(
        f"\n{len(calls)} calls on {len(days)} project-days with {chosen.curator.model}, "
        f"${statistics.mean(calls):.5f} each"
    )
    print(
        f"a day: median ${statistics.median(totals):.4f}; "
        f"the busiest ${sum(busiest):.4f} in {len(busiest)} calls"
    )
    print(f'at most {asked} more for messages that say "remember", which are curated at once')
    print(f"eight hours with a call at every interval: ${statistics.mean(calls) * 8 * 3600 / interval:.3f}")


def claude_blocks(root: Path) -> Iterator[Row]:
    for path in root.rglob("*.jsonl"):
        for line in path.read_bytes().splitlines():
            record = json.JSONDecoder().raw_decode(line.decode())[0]
            content = record["message"]["content"] if record.get("type") in ("user", "assistant") else []
            yield from content if isinstance(content, list) else []


def cross_check(root: Path) -> None:
    """Counts made straight from Claude Code's files, with none of observer's readers."""
    blocks = list(claude_blocks(root / "claude-code"))
    calls = {block["id"]: block for block in blocks if block["type"] == "tool_use"}
    results = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
    shell = [results.get(key, {}) for key, call in calls.items() if call["name"] == "Bash"]
    exited = sum(
        str(result.get("content")).startswith("Exit code") and bool(result.get("is_error"))
        for result in shell
    )
    clean = sum(
        bool(one)
        and not one.get("is_error")
        and not str(one["content"]).startswith("Command running in back")
        for one in shell
    )
    skills = sum(call["name"] == "Skill" and not results[key].get("is_error") for key, call in calls.items())
    with throwaway_store() as store:
        read(store, Settings(), root / "claude-code")
        found, events = (
            msgspec.to_builtins(report.build(store).commands),
            list(store.events.of_kind("command", None)),
        )
        ours = sum(
            event.tool == "Skill" and event.outcome == "passed"
            for event in store.events.of_kind("skill", None)
        )
    print("\ncounted from the files, and by the report")
    print(f"shell calls {len(shell)}, {len(events)}")
    print(f"runs with exit 0 {clean}, {found['runs'] - found['failed'] + found['failed_behind_a_pipe']}")
    print(f"runs with another exit code {exited}, {sum(bool(event.exit_code) for event in events)}")
    print(f"Skill calls {skills}, {ours}")
    bare = sum(event.outcome == "failed" and not event.exit_code for event in events)
    print(
        f"the report also counts as failed: {bare} errors with no exit code, "
        f"{found['failed_behind_a_pipe']} behind a pipe"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds claude-code/, codex/, gemini/ and typed-messages.jsonl"
    )
    parser.add_argument("--cost-only", action="store_true", help="then any folder of transcripts will do")
    arguments = parser.parse_args()
    root = arguments.folder.resolve()
    if arguments.cost_only:
        daily_cost(root)
        return
    coverage(root, "claude-code")
    coverage(root, "")
    daily_cost(root)
    cross_check(root)


if __name__ == "__main__":
    main()
