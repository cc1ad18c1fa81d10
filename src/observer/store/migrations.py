"""The database's formats, in order. A released migration is never edited: add the next one."""

FORMAT_1 = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE projects (id TEXT PRIMARY KEY, path TEXT NOT NULL, enabled INTEGER, vanished INTEGER NOT NULL);
CREATE TABLE project_keys (key TEXT PRIMARY KEY, project_id TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE files (
    path TEXT PRIMARY KEY, inode INTEGER NOT NULL, size INTEGER NOT NULL, mtime_ns INTEGER NOT NULL,
    agent TEXT NOT NULL, skipped_lines INTEGER NOT NULL, barren_bytes INTEGER NOT NULL, problem TEXT NOT NULL,
    passed_over TEXT NOT NULL, sessions TEXT NOT NULL, position BLOB NOT NULL
);
CREATE INDEX files_by_inode ON files (inode);

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, project_id TEXT NOT NULL,
    started_at REAL NOT NULL, last_at REAL NOT NULL, grown_at REAL NOT NULL,
    has_secondhand INTEGER NOT NULL DEFAULT 0, measured INTEGER NOT NULL DEFAULT 0,
    messages INTEGER NOT NULL DEFAULT 0, commands INTEGER NOT NULL DEFAULT 0,
    corrections INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX sessions_by_project ON sessions (project_id, last_at);

CREATE TABLE events (
    id INTEGER PRIMARY KEY, key INTEGER NOT NULL UNIQUE, session_id INTEGER NOT NULL, kind TEXT NOT NULL,
    at REAL NOT NULL, text TEXT NOT NULL, tool TEXT NOT NULL, outcome TEXT NOT NULL, output TEXT NOT NULL,
    exit_code INTEGER, duration_ms INTEGER, tokens INTEGER NOT NULL, expected_cost REAL, actual_cost REAL,
    secondhand INTEGER NOT NULL, progress INTEGER NOT NULL, strikes INTEGER NOT NULL DEFAULT 0,
    read_at INTEGER NOT NULL
);
CREATE INDEX events_by_session ON events (session_id);

-- Identities of what was forgotten or aged out, so that reading a file again does not bring it back.
CREATE TABLE tombstones (key INTEGER PRIMARY KEY);

-- Counts of messages and commands, kept by triggers, so that status never walks the events.
CREATE TABLE tallies (
    session_id INTEGER, kind TEXT, progress INTEGER, count INTEGER NOT NULL,
    PRIMARY KEY (session_id, kind, progress)
) WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON events WHEN new.kind = 'user' OR new.kind = 'command' BEGIN
    INSERT INTO tallies VALUES (new.session_id, new.kind, new.progress, 1)
        ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER tally_update AFTER UPDATE OF progress ON events
WHEN new.kind = 'user' OR new.kind = 'command' BEGIN
    UPDATE tallies SET count = count - 1
        WHERE session_id = old.session_id AND kind = old.kind AND progress = old.progress;
    INSERT INTO tallies VALUES (new.session_id, new.kind, new.progress, 1)
        ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON events BEGIN
    UPDATE tallies SET count = count - 1
        WHERE session_id = old.session_id AND kind = old.kind AND progress = old.progress;
END;

-- `body` is the whole lesson as JSON; the other columns repeat what queries filter and sort on.
CREATE TABLE lessons (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, project_id TEXT, kind TEXT NOT NULL,
    status TEXT NOT NULL, in_review INTEGER NOT NULL, confidence REAL NOT NULL,
    sessions INTEGER NOT NULL DEFAULT 0, confirmed INTEGER NOT NULL DEFAULT 0,
    unpublished INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX lessons_by_status ON lessons (status, project_id);
CREATE INDEX lessons_in_review ON lessons (project_id) WHERE in_review;
CREATE INDEX lessons_unpublished ON lessons (id) WHERE unpublished;
CREATE VIRTUAL TABLE lesson_words USING fts5 (words, tokenize = 'unicode61 remove_diacritics 2');

-- Every wording that a lesson has had, so that an edited lesson is not proposed again in its old words.
CREATE TABLE wordings (key INTEGER, lesson_id TEXT, PRIMARY KEY (key, lesson_id)) WITHOUT ROWID;

CREATE TABLE evidence (
    lesson_id TEXT NOT NULL, quote TEXT NOT NULL, role TEXT NOT NULL, session TEXT NOT NULL, at REAL NOT NULL,
    message TEXT NOT NULL, before TEXT NOT NULL, event_key INTEGER, confirmed INTEGER NOT NULL,
    UNIQUE (lesson_id, session, at, quote)
);
CREATE INDEX evidence_by_event ON evidence (event_key);

-- The lines of one action share a `batch`. `undo` holds what the lesson and its files were before it.
CREATE TABLE history (
    id INTEGER PRIMARY KEY, lesson_id TEXT NOT NULL, at REAL NOT NULL, action TEXT NOT NULL,
    actor TEXT NOT NULL, cause TEXT NOT NULL, status TEXT NOT NULL, confidence REAL NOT NULL,
    batch TEXT, undo BLOB
);
CREATE INDEX history_by_lesson ON history (lesson_id);
CREATE INDEX history_by_batch ON history (batch);

CREATE TABLE sightings (
    lesson_id TEXT, session TEXT, what TEXT, at REAL NOT NULL, PRIMARY KEY (lesson_id, what, session)
) WITHOUT ROWID;

-- Files that we wrote for lessons: drafts, instincts, skills, shared lessons and marked blocks.
CREATE TABLE outputs (
    path TEXT PRIMARY KEY, kind TEXT NOT NULL, owner TEXT NOT NULL, digest INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX outputs_by_owner ON outputs (owner);

CREATE TABLE calls (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, backend TEXT NOT NULL, model TEXT NOT NULL,
    events INTEGER NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cost_usd REAL,
    queued INTEGER NOT NULL, dropped INTEGER NOT NULL, error TEXT
);
CREATE INDEX calls_by_time ON calls (at);
"""

FORMAT_2 = """
CREATE INDEX events_typed ON events (id) WHERE kind = 'user';
CREATE INDEX history_undoable ON history (id) WHERE undo IS NOT NULL;

-- What may go to a model. `provider` is its backend and address. The project '*' stands for those that
-- `enable --all` will cover, and a `since` of NULL for one that is left out of them.
CREATE TABLE project_consents (
    provider TEXT, project_id TEXT, since REAL, PRIMARY KEY (provider, project_id)
) WITHOUT ROWID;
CREATE TABLE history_consents (
    provider TEXT, session TEXT, until REAL NOT NULL, PRIMARY KEY (provider, session)
) WITHOUT ROWID;

-- Hashes of the sentences of wrappers and of scripts' prompts that were known by their recurrence.
CREATE TABLE boilerplate (key INTEGER, kind TEXT, PRIMARY KEY (key, kind)) WITHOUT ROWID;
-- Messages that turned out, whole or in part, not to be the user's word. Evidence that quotes them goes too.
CREATE TABLE retractions (key INTEGER PRIMARY KEY, reason TEXT NOT NULL, whole INTEGER NOT NULL);
-- Folders of sessions that no longer exist: what they were compared with, and the project that they fit.
CREATE TABLE vanished_folders (
    folder TEXT PRIMARY KEY, compared_with INTEGER NOT NULL, project_id TEXT NOT NULL,
    joined INTEGER NOT NULL, evidence TEXT NOT NULL
) WITHOUT ROWID;
-- The origins and commits that a session in such a folder named. Folders that share them are one project.
CREATE TABLE session_clues (
    session_id INTEGER NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (session_id, kind, value)
) WITHOUT ROWID;
CREATE TRIGGER session_removed AFTER DELETE ON sessions BEGIN
    DELETE FROM session_clues WHERE session_id = old.id;
END;

-- Each guard that a lesson has had, NULL for none, so that a verdict rests on the guard of its time.
-- `seen_from` is NULL until the past has been judged by it.
CREATE TABLE guard_versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, lesson_id TEXT NOT NULL, since REAL NOT NULL, guard TEXT,
    seen_from REAL
);
CREATE INDEX guard_versions_by_lesson ON guard_versions (lesson_id);
INSERT INTO guard_versions (lesson_id, since, guard)
    SELECT id, coalesce((SELECT max(at) FROM history WHERE lesson_id = lessons.id AND action = 'guard'), 0),
        json_extract(CAST(body AS TEXT), '$.guard')
    FROM lessons WHERE json_extract(CAST(body AS TEXT), '$.guard') IS NOT NULL;
UPDATE sightings SET what = (SELECT 'met:' || id FROM guard_versions WHERE lesson_id = sightings.lesson_id)
    WHERE what = 'broken' AND lesson_id IN (SELECT lesson_id FROM guard_versions);
CREATE TRIGGER guard_insert AFTER INSERT ON lessons
WHEN json_extract(CAST(new.body AS TEXT), '$.guard') IS NOT NULL BEGIN
    INSERT INTO guard_versions (lesson_id, since, guard) VALUES
        (new.id, (julianday('now') - 2440587.5) * 86400, json_extract(CAST(new.body AS TEXT), '$.guard'));
END;
CREATE TRIGGER guard_update AFTER UPDATE OF body ON lessons
WHEN json_extract(CAST(new.body AS TEXT), '$.guard')
    IS NOT json_extract(CAST(old.body AS TEXT), '$.guard') BEGIN
    INSERT INTO guard_versions (lesson_id, since, guard) VALUES
        (new.id, (julianday('now') - 2440587.5) * 86400, json_extract(CAST(new.body AS TEXT), '$.guard'));
END;
CREATE TRIGGER guard_delete AFTER DELETE ON lessons BEGIN
    DELETE FROM guard_versions WHERE lesson_id = old.id;
END;

-- Whether a message counts as a correction depends on the lessons that quote it.
CREATE TRIGGER recount_dismissed AFTER UPDATE OF status, kind ON lessons
WHEN (new.status = 'dismissed') != (old.status = 'dismissed') OR new.kind != old.kind BEGIN
    UPDATE sessions SET measured = 0 WHERE key IN (SELECT session FROM evidence WHERE lesson_id = new.id);
END;
CREATE TRIGGER recount_quoted AFTER INSERT ON evidence BEGIN
    UPDATE sessions SET measured = 0 WHERE key = new.session;
END;
CREATE TRIGGER recount_unquoted AFTER DELETE ON evidence BEGIN
    UPDATE sessions SET measured = 0 WHERE key = old.session;
END;
UPDATE sessions SET measured = 0;

-- What format 1 stored needs repairs that SQL cannot make. See upgrade.py.
INSERT INTO meta SELECT 'repairs_due', 'true'
    WHERE EXISTS (SELECT 1 FROM projects) OR EXISTS (SELECT 1 FROM lessons);
"""

FORMAT_3 = """
-- Sessions whose folder does not identify their project, with the result of their own evidence: a project, or
-- an origin that has none yet. A row stays when its session is deleted, since the transcript may grow.
CREATE TABLE placed_sessions (
    session TEXT PRIMARY KEY, folder TEXT NOT NULL, project_id TEXT NOT NULL, origin TEXT NOT NULL,
    evidence TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX placed_by_folder ON placed_sessions (folder);
CREATE INDEX placed_by_project ON placed_sessions (project_id);
INSERT INTO placed_sessions
    SELECT key, path, '', '', '' FROM sessions JOIN projects ON projects.id = project_id
    WHERE vanished AND path GLOB '/*'
    AND project_id NOT IN (SELECT project_id FROM project_keys WHERE key GLOB 'origin:*');
CREATE TABLE searched_files (path TEXT PRIMARY KEY, stamp INTEGER NOT NULL) WITHOUT ROWID;
ALTER TABLE vanished_folders DROP COLUMN compared_with;
ALTER TABLE vanished_folders RENAME TO removed_folders;
CREATE INDEX removed_by_project ON removed_folders (project_id);
CREATE INDEX sessions_by_agent ON sessions (agent);
CREATE INDEX keys_by_project ON project_keys (project_id);
ALTER TABLE projects RENAME COLUMN vanished TO is_removed;
ALTER TABLE events RENAME COLUMN secondhand TO from_log;
ALTER TABLE events RENAME COLUMN strikes TO failed_attempts;
ALTER TABLE sessions RENAME COLUMN has_secondhand TO has_log_events;
DELETE FROM meta WHERE key = 'grouped_at_counts';
-- A file that was left out is opened again, to learn its session.
UPDATE files SET size = -1 WHERE passed_over != '[]';
-- Sessions in removed folders that are new, or have named an origin or commit, since they were last placed.
CREATE TABLE sessions_to_place (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id INTEGER NOT NULL);
-- Whether a file's problem is an error of the system, and not of its format.
ALTER TABLE files ADD COLUMN is_unreadable INTEGER NOT NULL DEFAULT 0;
-- Two projects that are, or may be, one repository. Only the user merges them.
CREATE TABLE related_projects (
    source_id TEXT, target_id TEXT, cause TEXT NOT NULL, is_sure INTEGER NOT NULL,
    PRIMARY KEY (source_id, target_id)
) WITHOUT ROWID;

-- See upgrade.py.
INSERT INTO meta SELECT value, 'true' FROM json_each('["exceptions_due", "sources_due", "upgrade_due"]')
    WHERE (SELECT user_version FROM pragma_user_version) > 0;
DELETE FROM boilerplate WHERE kind = 'a front end''s wrapper';
INSERT INTO meta SELECT 'restoring_due', 'true'
    WHERE EXISTS (SELECT 1 FROM retractions WHERE reason = 'a front end''s wrapper');

-- Keep only the calls that matched a lesson's latest guard, with the start of the oldest session tested.
UPDATE sightings SET what = 'met' WHERE what = (SELECT 'met:' || max(id) FROM guard_versions
    WHERE lesson_id = sightings.lesson_id AND guard IS NOT NULL);
DELETE FROM sightings WHERE what LIKE 'met:%';
INSERT INTO meta SELECT 'guards_tried_from', json_group_object(lesson_id, coalesce(seen_from, 0))
    FROM guard_versions
    WHERE guard IS NOT NULL AND id IN (SELECT max(id) FROM guard_versions GROUP BY lesson_id);
DROP TRIGGER guard_insert;
DROP TRIGGER guard_update;
DROP TRIGGER guard_delete;
DROP TABLE guard_versions;
ALTER TABLE sightings RENAME TO activity;

-- The values that each part of a lesson had before a line of its history. The part '*' is a whole lesson.
ALTER TABLE history RENAME COLUMN batch TO action_id;
CREATE TABLE changed_parts (line INTEGER, part TEXT, old TEXT NOT NULL, PRIMARY KEY (line, part));
CREATE TRIGGER history_removed AFTER DELETE ON history BEGIN
    DELETE FROM changed_parts WHERE line = old.id;
END;
INSERT INTO changed_parts
    SELECT id, '*', coalesce(json_extract(CAST(undo AS TEXT), '$.lesson'), '{"status": "archived"}')
    FROM history WHERE undo IS NOT NULL;
UPDATE history SET undo = json_set(json_remove(CAST(undo AS TEXT), '$.lesson'), '$.created',
    json(iif(json_extract(CAST(undo AS TEXT), '$.lesson') IS NULL, 'true', 'false'))) WHERE undo IS NOT NULL;

ALTER TABLE evidence ADD COLUMN copied_from TEXT NOT NULL DEFAULT '';
ALTER TABLE lessons ADD COLUMN is_outdated INTEGER NOT NULL DEFAULT 0;
-- The ids that each lesson names or has named, to find the lessons that refer to one.
CREATE TABLE links (target TEXT, lesson_id TEXT, PRIMARY KEY (target, lesson_id)) WITHOUT ROWID;
-- Some versions of SQLite put quotes around a key with an underscore in `path`.
INSERT OR IGNORE INTO links SELECT atom, lessons.id FROM lessons, json_tree(CAST(body AS TEXT))
    WHERE replace(path, '"', '') IN ('$.conflicts_with', '$.replaces', '$.former_ids');
CREATE INDEX links_by_lesson ON links (lesson_id);
CREATE INDEX wordings_by_lesson ON wordings (lesson_id);
-- A key of `meta` that ends in a project's id caches facts about its repository.
CREATE TRIGGER project_removed AFTER DELETE ON projects BEGIN
    DELETE FROM meta WHERE key GLOB '*:' || old.id;
END;
CREATE INDEX lessons_by_project ON lessons (project_id);
CREATE TRIGGER last_lesson_removed AFTER DELETE ON lessons
WHEN NOT EXISTS (SELECT 1 FROM lessons WHERE project_id = old.project_id) BEGIN
    DELETE FROM meta WHERE key GLOB '*:' || old.project_id;
END;
"""

# A guard of format 1 had one `command` and one `path`.
FORMAT_3 += "".join(
    f"""UPDATE {table} SET {column} = json_insert(CAST({column} AS TEXT), '{rule}s',
        json_array(json_extract(CAST({column} AS TEXT), '{rule}')))
        WHERE json_extract(CAST({column} AS TEXT), '{rule}') != '';\n"""
    for table, column in (("lessons", "body"), ("changed_parts", "old"))
    for rule in ("$.guard.command", "$.guard.path", "$.suggested_guard.command", "$.suggested_guard.path")
)

MIGRATIONS = [FORMAT_1, FORMAT_2, FORMAT_3]
