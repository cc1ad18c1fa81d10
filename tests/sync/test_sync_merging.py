"""What two machines make of each other's decisions."""

import shutil
from contextlib import contextmanager

import pytest
from support.machine import readable, settle
from support.transcripts import append

from observer.config.settings import Settings, Sync
from observer.core.errors import ObserverError
from observer.core.model import Guard, Kind
from observer.core.project import locate
from observer.core.times import DAY, WEEK
from observer.lessons import confidence, forget, grounding, intake, projects
from observer.lessons.changes import transaction
from observer.lessons.render import drafts
from observer.store.store import Store
from observer.sync import exchange

PNPM, PRIVATE = "Use pnpm.", "Never deploy to the zanzibar cluster."


def test_decisions_on_different_parts_both_last_and_on_one_part_the_later(pair):
    a, b = pair
    lesson = a.active(PNPM)
    settle(a, b)
    a.take("pin", lesson)
    a.take("edit", lesson, text="Use yarn.")
    a.take("deactivate", lesson)
    b.take(
        "guard", lesson, guard=Guard(commands=("npm i", "npx"), without=("-g",), adds=("npm run",), once=True)
    )
    b.take("edit", lesson, text="Use bun.", when_paths=["web/**"])
    settle(a, b)
    for machine in pair:
        (found,) = machine.lessons()
        assert (found.text, found.pinned, found.active, found.when_paths) == (
            "Use bun.",
            True,
            False,
            ["web/**"],
        )
        assert (found.guard.commands, found.guard.adds, found.guard.once) == (
            ("npm i", "npx"),
            ("npm run",),
            True,
        )
        assert sorted(machine.decisions(lesson)) == ["accept", "deactivate", "edit", "edit", "edit", "guard"]
    assert "text was: Use yarn." in a.store.history.of(lesson)[-1].cause


@pytest.mark.parametrize("clock_error", [400 * DAY, -400 * DAY])
def test_a_wrong_clock_undoes_no_decision_that_was_made_after_seeing_the_other(pair, clock_error):
    a, b = pair
    a.clock_error = clock_error
    lesson = a.active(PNPM)
    for machine, action, status in ((b, "deactivate", "deactivated"), (a, "accept", "active")) * 2:
        settle(a, b)
        machine.take(action, lesson)
        settle(a, b)
        assert a.statuses() == b.statuses() == [(PNPM, status)]


def test_a_yes_activates_only_the_words_that_it_was_given_to(pair):
    a, b = pair
    lesson = a.learn(PNPM)
    settle(a, b)
    a.take("accept", lesson)
    b.take("edit", lesson, text="Use yarn.")
    settle(a, b)
    assert a.statuses() == b.statuses() == [("Use yarn.", "in review")]


def test_decay_changes_no_file_and_archives_nothing_that_was_accepted_elsewhere(pair):
    a, b = pair
    lesson = a.learn(PNPM)
    settle(a, b)
    a.take("accept", lesson)
    for weeks, is_written in ((3, False), (30, True)):
        b.clock_error = weeks * WEEK
        with b.own_clock():
            assert confidence.decay(b.store)[0][1]
        assert b.sync().written is is_written
    settle(a, b)
    assert a.statuses() == b.statuses() == [(PNPM, "active")]


def test_the_same_lesson_learned_apart_becomes_one_and_both_ids_still_name_it(pair):
    a, b = pair
    ids = [a.learn(PNPM, "one"), b.learn("use  pnpm", "two")]
    for machine, lesson in zip(pair, ids, strict=True):
        machine.take("accept", lesson)
    b.take("edit", ids[1], text="Use pnpm, never npm.")
    for machine, lesson in zip(pair, ids, strict=True):
        append(drafts.draft_path(machine.store, machine.store.lessons.get(lesson)), "Why: my note\n")
    settle(a, b)
    for machine in pair:
        (found,) = machine.lessons()
        assert (found.id, found.text) == (min(ids), "Use pnpm, never npm.")
        assert {machine.store.lessons.named(one).id for one in ids} == {found.id}
        assert [one.session for one in machine.store.lessons.evidence(found.id)] == ["one", "two"]
        home = machine.store.home
        assert [path.stem for path in home.instincts.rglob("*.md")] == [found.id]
        assert ["my note" in path.read_text() for path in home.drafts.rglob("*.md")] == [True]


def test_a_lesson_and_its_successor_in_the_same_words_stay_two(pair):
    a, b = pair
    a.take("accept", a.take("evolve", a.active(PNPM), text=PNPM).id)
    settle(a, b)
    assert b.statuses() == [(PNPM, "active"), (PNPM, "superseded")]


def test_two_lessons_merged_into_each_other_leave_one_active(pair):
    a, b = pair
    one, two = a.active(PNPM), a.active("Install with pnpm.")
    settle(a, b)
    a.take("merge", one, into=two)
    b.take("merge", two, into=one)
    settle(a, b)
    for machine in pair:
        assert {x.id: (x.active, x.merged_into) for x in machine.lessons()} == {
            one: (True, ""),
            two: (False, one),
        }


def test_after_a_project_merge_on_one_machine_new_lessons_still_reach_the_project_that_stayed(world, pair):
    a, b = pair
    for machine in pair:
        fork = world.repository(f"fork-{id(machine)}", "git@example.invalid:acme/a-fork.git")
        machine.fork = machine.store.projects.ensure(locate(str(fork)))
    projects.merge(a.store, a.fork, a.store.projects.get(a.project))
    a.active(PNPM)
    settle(a, b)
    assert [one.project_id for one in b.lessons()] == [b.project]
    assert not a.sync().written and not b.sync().written


def test_an_answer_is_stale_only_where_its_file_differs(pair):
    a, b = pair
    for machine in pair:
        (machine.clone / "queue.toml").write_text(str(machine.clone))
    lesson = intake.add(a.store, a.project, "Jobs retry.", Kind.ANSWER, sources=["queue.toml"])[0].id
    a.take("accept", lesson)
    settle(a, b)
    grounding.withhold_stale(b.store)
    a.take("pin", lesson)
    settle(a, b)
    assert (a.statuses(), b.statuses()) == ([("Jobs retry.", "active")], [("Jobs retry.", "in review")])


def test_undo_does_not_take_back_the_other_machines_decision_and_is_not_itself_undone(pair):
    a, b = pair
    lesson = a.active(PNPM)
    promoted = a.take("promote", lesson).id
    settle(a, b)
    a.take("undo", promoted)
    b.take("deactivate", lesson)
    settle(a, b)
    assert a.statuses() == b.statuses() == [(PNPM, "archived"), (PNPM, "deactivated")]
    assert a.store.history.last_undoable(lesson) is None


def everything(world):
    return readable(*world.root.rglob("*"))


def test_forgetting_reaches_twins_and_copies_that_were_never_synced_and_allows_teaching_anew(world, pair):
    a, b = pair
    settle(a, b)
    b.take("promote", b.active(PRIVATE))
    b.sync()
    (aside := world.root / "aside").write_bytes(b.file.read_bytes())
    b.file.unlink()
    a.forget(a.learn(PRIVATE))
    aside.rename(b.file)
    a.sync()
    assert a.lessons() == []
    assert len(b.sync().forgotten) == 2
    assert b"zanzibar" not in everything(world)
    b.clock_error = -DAY
    b.active(PRIVATE)
    settle(a, b)
    assert a.statuses() == b.statuses() == [(PRIVATE, "active")]


def test_forgetting_names_the_file_that_only_another_machine_can_clean(pair):
    a, b = pair
    lesson = a.active(PRIVATE)
    settle(a, b)
    assert a.forget(lesson).still_in == [b.file]
    assert b"zanzibar" not in readable(a.file)


def test_a_forgotten_sessions_quote_leaves_a_lesson_that_stays(world, pair):
    a, b = pair
    world.env["OBSERVER_HOME"] = str(a.store.home.root)
    world.transcript("private", a.clone).user("Always use `pnpm`.")
    world.transcript("public", a.clone).user("Always use pnpm.")
    world.scan()
    settle(a, b)
    exchange.forget(a.store, Settings(sync=Sync(str(a.folder))), forget.of_session(a.store, "private"))
    settle(a, b)
    for machine in pair:
        (lesson,) = machine.lessons()
        assert [one.session for one in machine.store.lessons.evidence(lesson.id)] == ["public"]
        assert b"private" not in readable(machine.file) and b"public" in readable(machine.file)


@pytest.mark.parametrize(
    ("name", "spoil", "reason"),
    [
        ("{}.jsonl", lambda data: data[: len(data) // 2], "incomplete"),
        ("{}.jsonl", lambda data: b"".join(data.splitlines(True)[:-1]), "incomplete"),
        ("{}.jsonl", lambda data: b"", "incomplete"),
        ("{}.jsonl", lambda data: data[:-40] + data[-40:].swapcase(), "damaged"),
        ("{}.jsonl", lambda data: data.replace(b"{", b'{"added":1,'), "damaged"),
        ("{}.jsonl", lambda data: data.replace(b'_sync":2', b'_sync":1'), "damaged"),
        ("{}.jsonl", lambda data: data.replace(b'"key":"', b'"key":"0'), "another key"),
        ("{}.jsonl", lambda data: b"\xff" + data, "damaged"),
        ("{}.jsonl", lambda data: data.replace(b'_sync":2', b'_sync":3'), "newer"),
        ("{} (conflicted copy 2026-01-05).jsonl", bytes, "a copy"),
        ("{}.sync-conflict-20260105-101500-ABCDEFG.jsonl", bytes, "a copy"),
        ("{} 2.jsonl", bytes, "a copy"),
        (".{}.jsonl.icloud", bytes, "not downloaded"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_named_and_changes_nothing(pair, name, spoil, reason):
    a, b = pair
    b.sync()
    a.active(PNPM)
    a.sync()
    data, path = a.file.read_bytes(), a.folder / name.format(a.file.stem)
    a.file.unlink()
    path.write_bytes(spoil(data))
    (skipped,) = b.sync().skipped
    assert (skipped.path, reason in skipped.reason, b.lessons()) == (str(path), True, [])
    found = exchange.findings(b.store, Settings(sync=Sync(str(b.folder))))
    assert [finding.detail for finding in found] == [str(skipped)]
    path.unlink()
    a.file.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))  # as git may check it out
    assert (b.sync().skipped, b.statuses()) == ([], [(PNPM, "active")])


def test_a_lessons_sources_and_where_its_quotes_came_from_travel(pair):
    a, b = pair
    kept, duplicate = a.learn(PNPM, "first"), a.learn("Never install with npm.", "second")
    a.take("merge", duplicate, into=kept)
    with transaction(a.store) as ledger:
        made = ledger.new(a.project, Kind.RULE, "Sign tags.", made_from=[kept])
        ledger.record(made, "queue")
    settle(a, b)
    quotes = {quote.session: quote.copied_from for quote in b.store.lessons.evidence(kept)}
    assert (quotes, b.store.lessons.get(made.id).made_from) == ({"first": "", "second": duplicate}, [kept])


def test_a_copied_home_writes_a_file_of_its_own(world, pair):
    a, b = pair
    a.active(PNPM)
    a.sync()
    b.store.database.close()
    shutil.copytree(a.store.home.root, world.root / "copy")
    b.store = Store(type(a.store.home)(world.root / "copy"))
    assert b.sync().machines == [a.sync().machine]
    assert a.file != b.file


def test_a_database_from_an_older_backup_gets_the_rest_back_from_its_own_file(pair):
    a, _ = pair
    a.sync()
    home = a.store.home
    a.store.database.close()
    backup = home.database.read_bytes()
    a.store = Store(home)
    a.active(PNPM)
    a.sync()
    a.store.database.close()
    home.database.write_bytes(backup)
    a.store = Store(home)
    a.sync()
    assert a.statuses() == [(PNPM, "active")]


def test_a_folder_that_goes_away_during_a_sync_is_not_made_anew(world, pair):
    a, b = pair
    lesson = a.active(PRIVATE)
    settle(a, b)
    a.forget(lesson)
    b.active(PNPM)

    @contextmanager
    def unmounting():  # entered after the folder is read, and before our file is written
        b.folder.rename(world.root / "away")
        yield

    with pytest.raises(ObserverError, match="Restore it"):
        exchange.run(b.store, b.folder, exclusion=unmounting)
    assert not b.folder.exists() and "is gone" in exchange.last_sync(b.store).error

    (world.root / "away").rename(b.folder)
    settle(b, a)
    assert [[one.text for one in machine.lessons()] for machine in pair] == [[PNPM], [PNPM]]
    assert not exchange.last_sync(b.store).error
