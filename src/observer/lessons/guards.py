"""Checking, describing and setting a guard."""

import re

from msgspec.structs import replace

from observer.core import matching
from observer.core.errors import ObserverError, UsageError
from observer.core.model import Guard, Kind, Lesson, Status
from observer.core.redact import redact
from observer.core.text import either
from observer.lessons import confidence, guard_rules
from observer.lessons.changes import ActionContext, ActionResult
from observer.recall import guards

WARNING_NOTE = (
    "A warning reaches the agent only after the command or edit has run. To stop it first, refuse it."
)
BOUNDARY_NOTE = "Guards catch habits. They are not a security boundary: a script or an alias gets past them."
_MAX_RULES = 20
_WORD_RULES = ("commands", "without", "paths", "in_paths", "except_paths", "allow")
_DOES = {guards.WARN: "warns about {}", guards.ONCE: "refuses {} on the first try", guards.BLOCK: "blocks {}"}


def completed(lesson: Lesson, typed: Guard) -> Guard:
    """Return the typed guard, checked. If it has no rules, it takes those of the present or suggested one."""
    known = lesson.guard or lesson.suggested_guard
    if known and not (typed.commands or typed.paths or typed.adds):
        typed = replace(
            known,
            block=typed.block,
            once=typed.once,
            without=typed.without or known.without,
            in_paths=typed.in_paths or known.in_paths,
            except_paths=typed.except_paths or known.except_paths,
        )
    return checked(typed, lesson)


def checked(guard: Guard, lesson: Lesson | None = None) -> Guard:
    """Return the guard as it may be stored, with the exceptions that the lesson asks for.

    Raise a UsageError that says what is wrong with it, if anything is.
    """
    rules = {name: _cleaned(getattr(guard, name)) for name in _WORD_RULES}
    adds = _cleaned(guard.adds, strip="\r\n")  # a space may be part of a pattern
    guard = replace(guard, adds=adds, **rules)
    if problem := _problem(guard):
        raise UsageError(problem)
    for pattern in guard.adds:
        guard_rules.check(pattern)
    if lesson is None:
        return guard
    guard = guard_rules.with_exceptions(guard, lesson)
    for text, _, is_unconditional in guard_rules.spellings_asked_for(lesson):
        if is_unconditional and guards.command_meets(guard_rules.compiled(guard), text, {}):
            raise UsageError(
                f"The lesson asks for `{text}`, and this guard would stop that. Guard the mistake instead."
            )
    return guard


def _cleaned(rules: tuple[str, ...], strip: str | None = None) -> tuple[str, ...]:
    kept = tuple(filter(None, dict.fromkeys(rule.replace("\0", "").strip(strip) for rule in rules)))
    if any(map(_contains_secret, kept)):
        raise UsageError(
            "That rule seems to contain a secret, which is never stored. Replace it with a wildcard."
        )
    return kept


def _contains_secret(rule: str) -> bool:
    """A pattern for secrets, such as `API_KEY=\\w+`, looks like one too, but has no value in it."""
    masked = redact(rule)
    return any(word not in masked for word in re.findall(r"\w{5,}", rule) if word not in ("BEGIN", "PRIVATE"))


def _problem(guard: Guard) -> str:
    if not (guard.commands or guard.paths or guard.adds):
        return "Say what to guard: a command, such as 'git push --force', a path, or text that an edit adds."
    if guard.block and guard.once:
        return "A guard blocks always, or refuses once. Give one of the two."
    if guard.without and not guard.commands:
        return "“Without” exempts a command. Give a command too, or leave files out with “except”."
    if (guard.in_paths or guard.except_paths) and not guard.adds:
        return "“In” and “except” say where “adds” applies. Give that text too, or guard whole files by path."
    if len(guard.commands + guard.paths + guard.adds) > _MAX_RULES:
        return f"A guard has at most {_MAX_RULES} rules. Combine some of them with a wildcard."
    for command in guard.commands:
        if problem := matching.command_problem(command):
            return f"Cannot guard {command!r}. {problem}"
    return next(filter(None, map(matching.problem, guard.paths + guard.in_paths + guard.except_paths)), "")


def joined(first: Guard | None, second: Guard, *, any_mode: bool = False) -> Guard | None:
    """Return one guard that matches just what the two match, in the first one's mode, or else None."""
    if first is None:
        return second
    modes_differ = not any_mode and guard_rules.mode(first) != guard_rules.mode(second)
    exemptions_differ = first.commands and second.commands and first.without != second.without
    places = {(guard.in_paths, guard.except_paths) for guard in (first, second) if guard.adds}
    if modes_differ or exemptions_differ or len(places) > 1:
        return None
    names = (*_WORD_RULES, "adds")
    rules = {name: tuple(dict.fromkeys(getattr(first, name) + getattr(second, name))) for name in names}
    both = replace(first, **rules)
    return both if len(both.commands + both.paths + both.adds) <= _MAX_RULES else None


def self_defeat(text: str, guard: Guard | None) -> str:
    """Return a warning if the guard stops what a lesson with this text asks for."""
    if guard is None:
        return ""
    lesson = Lesson(id="", project_id=None, kind=Kind.RULE, text=text, created_at=0)
    rules = guard_rules.compiled(guard_rules.with_exceptions(guard, lesson))
    for asked, is_code, _ in guard_rules.spellings_asked_for(lesson):
        # "Use npm" asks for `npm install` too, unless the lesson goes on to say more about npm.
        is_general = text.split().count(asked) <= 1 and text.count(f"`{asked} ") == 0
        is_start = is_general and any(rule.startswith(f"{asked} ") for rule in guard.commands)
        is_added = is_code and any(re.fullmatch(pattern, asked) for pattern in guard.adds)
        if is_start or is_added or guards.command_meets(rules, asked, {}):
            return (
                f"Warning: the lesson asks for `{asked}`, and its guard is on {describe_rules(guard)}. "
                "Change the guard or the wording."
            )
    return ""


def describe(guard: Guard) -> str:
    return _DOES[guard_rules.mode(guard)].format(describe_rules(guard))


def describe_rules(guard: Guard) -> str:
    def listed(lead: str, rules: tuple[str, ...], mark: str = "") -> str:
        return lead + either(f"{mark}{rule}{mark}" for rule in rules) if rules else ""

    parts = (
        listed("", guard.commands, "`") + listed(" without ", guard.without, "`"),
        listed("edits to ", guard.paths),
        listed("edits that add ", guard.adds, "`")
        + listed(" in ", guard.in_paths)
        + listed(" except ", guard.except_paths),
    )
    exceptions = listed(" (but not ", guard.allow, "`")
    return " and ".join(filter(None, parts)) + (exceptions and f"{exceptions})")


def notes(lesson: Lesson, guard: Guard) -> list[str]:
    """Return what the user should know before setting this guard."""
    found = []
    if guard.allow:
        spellings = either(f"`{text}`" for text in guard.allow)
        found.append(f"It lets a call with {spellings} through, since the lesson asks for that.")
    if warning := self_defeat(lesson.text, guard):
        found.append(warning)
    if lesson.guard and lesson.guard != guard:
        found.append(f"This replaces its guard, which {describe(lesson.guard)}.")
    if guard_rules.mode(guard) == guards.WARN:
        found.append(WARNING_NOTE)
    return [*found, BOUNDARY_NOTE]


def require_active(lesson: Lesson) -> None:
    if not lesson.active:
        raise ObserverError(
            f"Only an active lesson can have a guard, and {lesson.id} is {lesson.status.label}. "
            "Accept it first."
        )


def set_guard(ctx: ActionContext) -> ActionResult:
    """Set the guard in the options, or turn the present one off if there is none."""
    lesson, guard = ctx.lesson, ctx.options.guard
    if guard:
        require_active(lesson)
        guard = guard_rules.with_exceptions(guard, lesson)
    if guard != lesson.guard:
        confidence.restart(lesson, ctx.ledger.now)
        lesson.guard = guard
        lesson.attention = "" if guard else lesson.attention
        ctx.finish(describe(guard) if guard else "turned off")
    return ActionResult(lesson, describe(guard) if guard else "is off")


def describe_state(guard: Guard | None, status: Status, obstacle: str = "") -> str:
    """Describe what a guard does now. It is off unless its lesson is active, and reaches an agent."""
    if guard and obstacle:
        return f"off while no agent gets the lesson (it is set on {describe_rules(guard)})"
    if not guard or status is Status.ACTIVATED:
        return describe(guard) if guard else ""
    return f"off while the lesson is {status.label} (it was set on {describe_rules(guard)})"
