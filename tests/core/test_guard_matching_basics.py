import pytest

from observer.core import matching, shell


@pytest.mark.parametrize(
    ("guard", "line", "matches"),
    [
        *(
            ("npm install", line, True)
            for line in (
                "cd web && CI=1 npm install",
                "yes | npm install x | tee log",
                "(cd web; npm install)",
                "sudo -u app npm install",
                "/usr/bin/npm install",
                'echo "$(npm install)"',
                "echo `npm install`",
                "bash -lc 'npm install'",
                "if true; then timeout 60 npm --prefix web install 2>&1; fi",
                "cat <<EOF\ntext\nEOF\nnpm \\\n install",
                "'npm' \"install\"",
            )
        ),
        *(
            ("npm install", line, False)
            for line in (
                "pnpm install",
                'echo "npm install"',
                "echo npm install",
                'git commit -m "a; npm install"',
                "cat <<-'EOF' > notes\n\tnpm install\n\tEOF",
                "git commit -m \"$(cat <<'EOF'\ndon't\nnpm install\nEOF\n)\"",
                "ls # && npm install",
                "npm run install",
                "npm install 'unclosed",
                "npm install " + "$(" * 5000,
            )
        ),
        ("git push --force", "git -C web push origin main --force", True),
        ("git push --force", "git push --force-with-lease", False),
        ("git push --force", "git push && echo --force", False),
        ("rm -rf", "rm -f -r build", True),
        ("rm -rf", "rm -- -rf", False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_guards_match_shell_words(guard, line, matches):
    assert matching.command_matches(guard.split(), shell.commands(line)) == matches


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("src/generated/**", "/shop/src/generated/deep/api.ts", True),
        ("src/generated", "/shop/src/other/../generated/api.ts", True),
        ("*.lock", "/shop/web/yarn.lock", True),
        ("**/gen/*.ts", "gen/a.ts", True),
        ("/etc/*", "/etc/hosts", True),
        ("src/*.ts", "/shop/src/deep/a.ts", False),
        ("src/generated/**", "/other/src/generated/api.ts", False),
    ],
)
def test_guards_match_paths(glob, path, matches):
    assert matching.path_matches(glob, path, "/shop") == matches
