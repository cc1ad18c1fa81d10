"""What leaves the machine in a file holds nothing local or private, and still does the same."""

import subprocess

import pytest
from support.world import World, outer_variable, tool

from observer.core.model import Fix, Kind, Lesson
from observer.lessons.render.documents import without_local_paths
from observer.sharing import export


@pytest.fixture
def shop(world):
    project = world.home / "shop"
    for name in ("VERSION", "web/VERSION", "vendor/lib/VERSION", "../shop.old/VERSION", "../my notes"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{name}\n")
    (project / "release.sh").write_text("#!/bin/sh\necho released\n")
    (project / "release.sh").chmod(0o755)
    world.git("init", cwd=project)
    world.git("init", cwd=project / "vendor/lib")
    return project


@pytest.mark.parametrize(
    "steps",
    [
        "cd {P}/ && pwd",
        "cd {P} && pwd",
        "{P}/release.sh",
        "cd web && cat {P}/VERSION",
        "cd web\n{P}/release.sh",
        "cd {P}/web; cat {P}/VERSION",
        "cd /tmp && cat {P}/VERSION",
        "cd ..\ncat {P}/VERSION",
        "cd && cat {P}/VERSION",
        "cd vendor/lib && cat {P}/VERSION",
        "echo -v {P}/data:/data -I{P}/include --root={P} file://{P}/x",
        """echo "it's in {P}/web" 'and "{P}"' {P}/*.sh""",
        'cat "{H}/my notes"',
        "cat '{H}/my notes' {P}.old/VERSION",
        "echo --cache={H}/.cache {H}",
    ],
)
def test_commands_do_the_same_without_local_paths(world, shop, steps):
    def printed(commands):
        environment = world.env | {"PATH": outer_variable("PATH")}
        return subprocess.check_output([tool("bash"), "-ec", commands], cwd=shop, env=environment)

    steps = steps.format(P=shop, H=world.home)
    written = without_local_paths("\n".join(f"`{step}`" for step in steps.split("\n")), [str(shop)])
    assert str(world.home) not in written
    assert printed(written.replace("`", "")) == printed(steps), written


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Build in {P}/out, not in {P}.", "Build in out, not in .."),
        ("Run cd {P}/ && git clean -fdx", "Run cd ./ && git clean -fdx"),
        ("Never edit `{P}/web/api.ts`.", "Never edit `./web/api.ts`."),
        ("Copy it from {P}.old or {H}/notes.", "Copy it from ~/shop.old or ~/notes."),
        ("{P}/**/*.py", "**/*.py"),
    ],
)
def test_prose_gets_relative_paths(world, shop, text, expected):
    assert without_local_paths(text.format(P=shop, H=world.home), [str(shop)]) == expected


@pytest.mark.parametrize(
    "error",
    [
        'FATAL: password authentication failed for user "jnovak"',
        'could not connect to server at "db.bigbank.example" (10.20.30.40), port 5432: SSL is required',
        "ERROR: Key (email)=(j.novak@example.org) already exists in account 88441907",
    ],
)
def test_a_fix_carries_no_particulars_of_its_run_and_still_meets_a_colleagues_failure(world, error):
    failed = "cd /srv/bigbank && psql -U jnovak -c 'select * from debtors'"
    lesson = Lesson(id="a", project_id="p", kind=Kind.FIX, text="Use the tunnel.", created_at=0)
    lesson.fix = Fix(failed, error)
    text = export.render(lesson, [])
    assert [word for word in ("bigbank", "novak", "debtors", "10.20", "8844") if word in text] == []
    colleague = World(world.root / "colleague")
    (colleague.project / ".observer").mkdir()
    (colleague.project / ".observer/fix.md").write_text(text)
    colleague.run("import", ".observer")
    colleague.run("accept", colleague.lessons()[0]["id"])
    call = {"tool_name": "Bash", "tool_input": {"command": "psql shop"}}
    assert "tunnel" not in colleague.told("PostToolUseFailure", error="ERROR: syntax error", **call)
    assert "tunnel" in colleague.told("PostToolUseFailure", error=error.replace("novak", "smith"), **call)
    colleague.run("export")
    assert (colleague.project / ".observer/fix.md").read_text() == text
