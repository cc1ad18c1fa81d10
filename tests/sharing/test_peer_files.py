"""Other tools' files as models and hooks really wrote them, and front matter as people type it."""

import json

import pytest
from support.transcripts import append

from observer.core.errors import ObserverError
from observer.lessons.render import documents
from observer.sharing import imports
from observer.store.lessons import Filter

HEAD = "---\nid: lint\ntrigger: before a push\nconfidence: 0.7\n---\n"
LINT, TAGS = (
    f"{HEAD}\n## Action\nLint last.\n",
    "---\nid: tags\nconfidence: 0.7\n---\n## Action\nSign tags.\n",
)


def bring(world, store, name, text):
    append(path := world.root / name, text)
    return imports.run(store, path, None), store.lessons.find(Filter(), "newest")[::-1]


@pytest.mark.parametrize(
    "text",
    [
        LINT + TAGS,
        LINT.replace("id: lint\n", "") + TAGS,
        f"{LINT}\n---\n\nNote: seen twice\n\n---\n## Evidence\n- seen\n{TAGS}",
        f"{LINT}---\n{TAGS}",
        f"{HEAD}# Lint\n\nFrom checkout.\n\n---\n### Action:\nLint last.\n### Evidence\n- seen\n{TAGS}",
        f"{HEAD}# Lint\nLint last.\n## Evidence\n- seen\n{TAGS}",
        f"Here they are:\n```markdown\n{LINT}{TAGS}```\nThat is all.\n",
        f"```yaml\n# Export\n\n{LINT}{TAGS}\n```\n",
        (LINT + TAGS).replace(": ", ":\u00a0"),
        f"```yaml\n{LINT}```\n\n```yaml\n{TAGS}```\n",
        f"```yaml\n{HEAD}```\n## Action\nLint last.\n{TAGS}",
        LINT.replace("0.7", "70%").replace("before a push", ">\n  before a\n  push")
        + TAGS.replace("0.7", "0,7"),
        "---\nversion: '2'\ninstincts:\n  - id: lint\n    trigger: before a push\n"
        "    action: |\n      Lint last.\n"
        "    confidence: 0.7 # often\n  - action: Sign tags.\n    confidence: .7\n    domain: git: tags\n",
    ],
)
def test_instincts_read_the_same_however_they_were_written(world, store, text):
    result, lessons = bring(world, store, "team.yaml", text)
    assert [(one.text, one.trigger, one.confidence) for one in lessons] == [
        ("Lint last.", "before a push", 0.7),
        ("Sign tags.", "", 0.7),
    ]
    assert result.notes == []


def test_code_in_an_action_stays_and_what_is_left_out_is_named(world, store):
    code = "Run this:\n\n```sh\n## not a heading\nmake lint\n```"
    text = f"{HEAD.replace('0.7', 'high')}## Action\n{code}\n---\nid: empty\n---\n"
    result, (lesson,) = bring(world, store, "team.md", text)
    assert (lesson.text, lesson.confidence, result.not_lessons) == (code, 0.5, 1)
    assert ["'high'" in result.notes[0], "empty" in result.passed_over[0].text] == [True, True]


def test_a_prompt_with_a_pasted_log_is_no_lesson_and_stops_none(world, store):
    log = "worker: connection refused\n" * 4000
    queue = [
        {"type": "auto", "message": f"no, still:\n{log}"},
        {"type": "explicit", "message": f"remember: Sign tags.\n{log}", "project": None},
        {"type": "auto", "message": " "},
    ]
    result, lessons = bring(world, store, "learnings-queue.json", json.dumps(queue))
    assert ([one.text for one in lessons], result.not_lessons) == (["Sign tags."], 2)
    assert result.passed_over[0].text.startswith("no, still: worker")


@pytest.mark.parametrize(
    "value", ['say "no": #1 \\ é', "no", "0123", "a\nb\tc", "\x1b[0m \x7f \x85 \u2028 x", "😀 {a}", "*.ts"]
)
def test_front_matter_as_version_0_1_wrote_it_reads_the_same(value):
    for written in (documents.quoted(value), json.dumps(value, ensure_ascii=False)):
        assert documents.parse(f"observer: 1\nerror: {written}\n") == {"observer": "1", "error": value}


@pytest.mark.parametrize(
    "globs",
    [
        "*.ts, src/*.{a,b}",
        "[*.ts, src/*.{a,b}]",
        """["*.ts", 'src/*.{a,b}'] # both""",
        '"*.ts, src/*.{a,b}" # note: both',
        '\n-\t"*.ts"\n-\tsrc/*.{a,b}',
        '[\n\t"*.ts",\n\t"src/*.{a,b}"\n]',
    ],
)
def test_globs_read_the_same_however_they_were_typed(globs):
    fields = documents.parse(f"description: [WIP] Web: rules\nglobs: {globs}\n")
    assert documents.field_list(fields, "globs") == ["*.ts", "src/*.{a,b}"]
    assert fields["description"] == "[WIP] Web: rules"


def test_a_block_of_text_is_not_changed_to_mend_the_keys_around_it():
    fields = documents.parse("action: |\n  Match: *.ts\ndomain: git: tags\n")
    assert fields == {"action": "Match: *.ts\n", "domain": "git: tags"}


def test_front_matter_that_cannot_be_read_is_quoted_in_the_error():
    with pytest.raises(ObserverError, match="stray words"):
        documents.parse("kind: rule\nstray words\nname: x\n")
