"""Which commands and which added text meet a guard, and which guards can be set."""

import fnmatch
import re
from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from observer.core import edits, matching, shell
from observer.core.errors import UsageError
from observer.core.model import Guard, Kind, Lesson
from observer.lessons import guard_rules
from observer.lessons.guards import checked, notes
from observer.recall import guards


def lesson(text="Ask me first."):
    return Lesson(id="a1", project_id=None, kind=Kind.RULE, text=text, created_at=0)


def meets(command, line, text="Ask me first.", without=()):
    guard = checked(Guard(commands=(command,), without=without), lesson(text))
    return guards.command_meets(guard_rules.compiled(guard), line, {})


@pytest.mark.parametrize(
    ("rule", "forbidden", "harmless"),
    [
        ("git push --force", "git -c a=b push -f origin", "git push --force-with-lease"),
        ("git push --force", "git push -uf origin main", "git push --force=false"),
        ("git push --force*", "git push --force-with-lease", "git push --follow-tags"),
        ("git push", "git --no-pager push", "git --no-pager log push"),
        ("git push", "sudo -u ci bash -c 'git push'", "git -C push status"),
        ("git commit --no-verify", "git commit -anm done", "git commit -m '-n is no flag here'"),
        ("git commit -n", "git commit -n -m'tidy'", "git commit -mnit"),
        ("git add -A", "git add --all", "git add -- -A"),
        ("git checkout -- .", "git checkout -- .", "git checkout main"),
        ("git clean -fd", "git clean -xdf", "git clean -nd"),
        ("git reset --hard", "git reset HEAD~1 --hard", "git reset --soft HEAD~1"),
        ("rm -rf", "rm --recursive --force out", "rm -- -rf"),
        ("rm -rf", "find . -name out -exec rm -Rf {} +", "find . -name rm -print"),
        ("npm install", "npm i left-pad", "npm --silent run install"),
        ("npm install -g", "npm --global install serve", "npm install serve"),
        ("npm install", "npm --loglevel warn install", "npm --workspace web run install"),
        ("kubectl delete", "kubectl --kubeconfig prod.yml delete pod a", "kubectl get pod delete"),
        ("terraform apply -auto-approve", "terraform -chdir=x apply -auto-approve", "terraform apply"),
        ("go test -tags=e2e", "go test ./... -tags e2e", "go test -tags=unit ./e2e"),
        ("go test -c", "go test -c ./pkg", "go test -race ./pkg"),
        ("cargo publish", "cargo +nightly publish", "cargo package"),
        ("mise run test:*", "mise run test:e2e", "mise run lint"),
        ("pip install", "python3.12 -u -m pip install x", "python -m pip show install"),
        ("pip install", "pip3 install x", "uv pip install x"),
        ("rails db:drop", "RAILS_ENV=test bundle exec rails db:drop", "bundle exec rails db:migrate"),
        ("prisma db push", "npx -y prisma@latest db push", "npx -p prisma tsc"),
        ("prisma db push", "pnpm --filter api prisma db push", "pnpm add prisma"),
        ("pytest", "uv run --with x pytest", "uv run --with pytest python a.py"),
        ("python -m pytest", "python3 -m pytest -q", "python -m pip install pytest"),
        ("sudo pip install", "sudo -H python -m pip install x", "sudo ls && pip install x"),
        ("sudo", "cd a; sudo make", "echo sudo"),
        ("HUSKY=0 git commit", "env HUSKY=0 git commit -m a", "git commit -m a"),
        ("git push origin main --force", "git push -f origin main", "git push origin main"),
        ("git push main", "git push -u origin main", "git push origin maintenance"),
        ("git add .env", "git add src ./.env", "git add .env.example"),
        ("git add .", "git add ./", "git add ./src"),
        ("git clean -f", "git clean -d --force", "git clean -n"),
        ("npm install moment", "npm i -D dayjs moment", "npm install dayjs"),
        ("make deploy", "make ENV=prod build deploy", "make -C deploy build"),
        ("mvn deploy", "mvn clean deploy", "mvn clean verify"),
        ("kubectl apply -n prod", "kubectl -n prod apply -f a.yml", "kubectl -n dev apply -f a.yml"),
        ("curl -X DELETE", "curl -sXDELETE localhost", "curl -XGET localhost"),
        ("docker compose down -v", "docker compose down --volumes", "docker compose run web down -v"),
        ("pnpm dev", "pnpm --filter web run dev", "pnpm run build dev"),
        ("npm test", "npm run test", "npm run test:unit"),
        ("bun test", "bun test a.ts", "bun run test"),
        ("python manage.py flush", "python3.12 ./manage.py flush", "python3 manage.py check"),
        ("./deploy.sh", "bash scripts/deploy.sh", "cat deploy.sh"),
    ],
)
def test_a_command_is_met_in_its_everyday_spellings(rule, forbidden, harmless):
    assert [meets(rule, line) for line in (rule, forbidden, harmless)] == [True, True, False]
    # The hook finds the rule by this word.
    assert matching.required_subcommand(shell.wrapper_layers(shell.rule_words(rule))[-1][1]) in forbidden


@pytest.mark.parametrize(
    ("line", "met"),
    [
        ("go test ./...", True),
        ("go test -race ./...", False),
        ("CI=1 go test", False),
        ("go test -race ./a && go test ./b", True),
        ("go test ./... | grep -- -race", True),
    ],
)
def test_a_word_excuses_only_its_own_command(line, met):
    assert meets("go test", line, without=("-race", "CI=*")) == met


@pytest.mark.parametrize(
    ("text", "rule", "asked", "mistake"),
    [
        ("Use `poetry run pytest`, not pytest.", "pytest", "poetry run pytest -x a", "python -m pytest"),
        ("Run the specs with bundle exec rspec.", "rspec", "bundle exec rspec spec", "rspec spec"),
        ("Never run bare mypy; use `uv run mypy src`.", "mypy", "uv run mypy tests", "mypy src"),
        ("Don't call rake without `bundle exec`.", "rake", "bundle exec rake db", "rake db"),
        ("Use uv for all Python commands.", "python", "uv run python a.py", "python a.py"),
        ("Use `.venv/bin/pytest` instead of `pytest`.", "pytest", ".venv/bin/pytest -q", "pytest -q"),
        ("Use `python -m pip`, never bare pip.", "pip install", "python -m pip install x", "pip install x"),
        ("Run the tests as `CI=1 npm test`.", "npm test", "CI=1 npm test", "npm test"),
        ("Always run `go test -race ./...`.", "go test", "go test -race ./a", "go test ./..."),
        (
            "Use `git push --force-with-lease`.",
            "git push --f*",
            "git push --force-with-lease",
            "git push --force",
        ),
        ("Use `npm ci`, nothing else of npm.", "npm", "npm ci", "npm install"),
        ("In this repo run `uv run pytest`.", "pytest", "uv run pytest", "pytest"),
        ("Tests must be run via poetry run pytest.", "pytest", "poetry run pytest", "pytest"),
        ("Prefix pytest with `uv run`.", "pytest", "uv run pytest", "pytest"),
        ("Lint with `pnpm exec eslint`.", "eslint", "pnpm exec eslint .", "npx eslint ."),
        ("Always merge with `--no-ff`.", "git merge", "git merge --no-ff a", "git merge a"),
        ("Use `pnpm run deploy`, not `pnpm deploy`.", "pnpm deploy", "pnpm run deploy", "pnpm deploy"),
        ("There is no `python` here, only `python3`.", "python", "python3 a.py", "python a.py"),
        ("Nimm `uv run mypy` statt `mypy`.", "mypy", "uv run mypy", "mypy"),
        ("测试请用 `uv run pytest`，不要直接用 pytest。", "pytest", "uv run pytest", "pytest"),
    ],
)
def test_the_spelling_that_the_lesson_asks_for_is_let_through(text, rule, asked, mistake):
    assert [meets(rule, line, text) for line in (asked, mistake)] == [False, True]


@pytest.mark.parametrize(
    ("text", "rule", "line"),
    [
        ("Never run `npx prisma migrate reset`.", "prisma migrate reset", "npx prisma migrate reset"),
        ("Use `npx prisma migrate dev`, not reset.", "prisma migrate reset", "npx prisma migrate reset"),
        ("Ask before you run `git push --force origin`.", "git push", "git push --force origin"),
        (
            "Run `uv run alembic downgrade` only when told to.",
            "alembic downgrade",
            "uv run alembic downgrade",
        ),
        ("`sudo make install` broke the machine.", "make install", "sudo make install"),
        ("Use `jest` instead of `npx jest`.", "npx jest", "npx jest"),
        ("Run `terraform apply` in CI, never here.", "terraform apply", "terraform apply"),
        ("Use pnpm, not npm.", "npm", "npm install"),
        ("If you run `npx prisma db push`, data is lost.", "prisma db push", "npx prisma db push"),
        ("Run `npx prisma db push` only in CI.", "prisma db push", "npx prisma db push"),
        ("Pushing with `--force` loses work.", "git push", "git push --force"),
        ("The build fails with `npm install`.", "npm install", "npm install"),
        ("Use npm ci.", "npm install", "npm install"),
    ],
)
def test_a_spelling_that_the_lesson_only_mentions_is_not(text, rule, line):
    assert meets(rule, line, text)


@pytest.mark.parametrize(
    ("pattern", "old", "new", "found"),
    [
        (r"\bany\b", "", "let a: any", ["let a: any"]),
        (r"\bany\b", "let a: any\nb()", "if (c) {\n  let a: any\r\n}", []),
        (r"\bany\b", "let a: any", "let a: any\nlet a: any", ["let a: any"]),
        (r"\bany\b", "f(any, any)", "f(any, any)\ng()", []),
        (r"\bany\b", "let a: any", "let a: string", []),
        (r"^\s*print\(", "print(1)", "a\n\nprint(1)\nprint(2)", ["print(2)"]),
        (r";$", "", "a;\r\nb", ["a;"]),
        (r"except:\s+pass", "except:\n  log()", "except:\n  pass", ["pass"]),
        (r"except:\s+pass", "except:\n  pass", "b()\nexcept:\n  pass", []),
    ],
)
def test_only_added_lines_count(pattern, old, new, found):
    assert guards.search_added(pattern, (), old, new) == found


def test_text_that_the_lesson_asks_for_is_let_through():
    guard = checked(Guard(adds=(r"time\.Now\(\)",)), lesson("Use `time.Now().UTC()` in records."))
    rule = guard_rules.compiled(guard)[3]
    assert guards.search_added(rule[0][0][1], rule[1], "", "a = time.Now().UTC()\nb = time.Now()") == [
        "b = time.Now()"
    ]


def test_text_that_the_lesson_asks_for_is_named_and_never_disarms_the_guard():
    guard = Guard(adds=(r"console\.log", r"Date\.now"), block=True)
    own = lesson("Use `console.log` sparingly. Use `Date.now() / 1000` for seconds.")
    guard = checked(guard, own)
    allowed = ("console.log", *guard.allow)
    assert guards.search_added(guard.adds[0], allowed, "", "console.log(a)") == ["console.log(a)"]
    assert notes(own, guard)[0].startswith("It lets a call with `Date.now() / 1000` through")


def test_a_patch_is_read_as_a_patch():
    patch = """*** Begin Patch
*** Update File: a.ts
@@ function any()
 kept
-removed
+added
*** Add File: b.ts
+*** Delete File: quoted.ts
*** Update File: c.ts
*** Move to: d.ts
+moved
*** Delete File: e.ts
*** End Patch"""
    assert [(one.path, one.old, one.new) for one in edits.of_patch(patch)] == [
        ("a.ts", "kept\nremoved", "kept\nadded"),
        ("b.ts", None, "*** Delete File: quoted.ts"),
        ("c.ts", "", ""),
        ("d.ts", "", "moved"),
        ("e.ts", "", ""),
    ]


@pytest.mark.parametrize(
    ("glob", "inside", "outside"),
    [
        ("src/**/*.{ts,tsx}", "src/b/c.tsx", "src/a.js"),
        ("*.[ch]", "lib/a.h", "lib/a.o"),
        ("db/[0-9][0-9]_*.sql", "db/07_users.sql", "db/-7_users.sql"),
        ("[!_]*.py", "a.py", "_a.py"),
        ("app/[id]/**", "app/[id]/page.tsx", "app/[slug]/page.tsx"),
        ("./README.md", "README.md", "docs/README.md"),
        ("v?/", "api/v1/a.go", "api/v10/a.go"),
    ],
)
def test_a_glob_tells_its_files_from_similar_ones(glob, inside, outside):
    _, _, paths, _ = guard_rules.compiled(checked(Guard(paths=(glob,))))
    assert [guards.path_meets(paths, f"/shop/{one}", "/shop") for one in (inside, outside)] == [True, False]


def test_a_name_matches_as_with_fnmatch():
    names = ["".join(chars) for size in range(4) for chars in product("ab-", repeat=size)]
    for pattern in map("".join, product(["", "a", "*", "?", "[ab]", "[!a]", "[a-c]", "[a-]"], repeat=3)):
        assert [name for name in names if matching.name_matches(pattern, name)] == fnmatch.filter(
            names, pattern
        )


@pytest.mark.parametrize(
    ("guard", "cause"),
    [
        (Guard(), "Say what to guard"),
        (Guard(commands=("a && b",)), "one command"),
        (Guard(commands=("--force",)), "one command"),
        (Guard(commands=("npm",), block=True, once=True), "one of the two"),
        (Guard(paths=("a",), without=("b",)), "a command too"),
        (Guard(commands=("npm",), in_paths=("*.ts",)), "that text too"),
        (Guard(commands=("DB_PASSWORD=hunter2hunter2 psql",)), "a secret"),
        (Guard(paths=("../up",)), "No file would match"),
        (Guard(adds=("any",), in_paths=("*.ts,*.tsx",)), "several globs"),
        (Guard(commands=("pnpm install",)), "asks for `pnpm install`"),
        (Guard(adds=("print(",)), "not a valid Python regular expression"),
        (Guard(adds=("[[:space:]]x",)), "not a valid Python regular expression"),
        (Guard(adds=("any|",)), "matches any text"),
        *(
            (Guard(adds=(slow,)), "too long")
            for slow in (r"(a+)+$", r"(\w+\s?)*;", r"import (\w+,? ?)+ from", r"(\d|\d\d)+x", r".*.*.*=.*;")
        ),
    ],
)
def test_a_bad_guard_is_refused_with_its_cause(guard, cause):
    with pytest.raises(UsageError, match=cause):
        checked(guard, lesson("Use `pnpm install`."))


@pytest.mark.parametrize(
    "pattern",
    [
        r":\s*any\b",
        r".*console\.log.*",
        r"(?i)mock\w*\(.*(db|database)",
        r"catch\s*\(\w+\)\s*\{\s*\}",
        r"\w+!\.",
    ],
)
def test_an_everyday_pattern_is_accepted(pattern):
    guard_rules.check(pattern)


@pytest.mark.parametrize("pattern", [r"API_KEY=\w+", "-----BEGIN RSA PRIVATE KEY-----", "\t", "any "])
def test_a_pattern_is_stored_as_it_was_typed(pattern):
    assert checked(Guard(adds=(pattern,))).adds == (pattern,)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\bfmt\.Print(ln|f)\(", "fmt.Print"),
        (r"colou?r", "colo"),
        (r"any|unknown", ""),
        (r"(?i)todo", ""),
        (r"(?<!self\.)print", "print"),
        (r"a\nlonger", "longer"),
    ],
)
def test_the_text_that_a_pattern_requires(pattern, text):
    assert guard_rules.required_text(pattern) == text


PIECES = [
    *"ab|?*+.^$()",
    "(?:",
    "(?i)",
    "(?#",
    "[ab]",
    "[]a]",
    "[(|]",
    r"\(",
    r"\b",
    r"\x61",
    "{0}",
    "{,2}",
    "{",
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, *"aabb"]), max_size=6).map("".join))
def test_every_match_holds_the_required_text(pattern):
    try:
        regex = re.compile(pattern)
    except re.error:
        assume(False)
    required = guard_rules.required_text(pattern)
    texts = ("".join(chars) for size in range(4) for chars in product("abA({", repeat=size))
    assert all(required in text for text in texts if regex.search(text))


@pytest.mark.parametrize(
    ("text", "rule", "allowed"),
    [
        ("Never run bare mypy; use `uv run mypy src`.", "mypy", ("uv run mypy",)),
        ("Always merge with `--no-ff`.", "git merge", ("--no-ff",)),
        ("Use uv for all Python commands.", "python", ("uv",)),
        ("Use pnpm, not npm.", "npm", ()),
    ],
)
def test_only_the_exceptions_that_matter_are_stored(text, rule, allowed):
    assert checked(Guard(commands=(rule,)), lesson(text)).allow == allowed


def test_an_exception_to_one_rule_never_disarms_another():
    guard = checked(Guard(commands=("npm", "npm ci --force")), lesson("Install with `npm ci`."))
    rules = guard_rules.compiled(guard)
    assert [guards.command_meets(rules, line, {}) for line in ("npm ci", "npm ci --force")] == [False, True]
