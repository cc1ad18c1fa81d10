"""What a person typed, in a message that Claude Code logged as the user's."""

import re

from observer.sources import wrappers

_NOTIFICATIONS = ("<task-notification>", "<bash-notification>", "<agent-notification>")
_INTERRUPT = re.compile(r"\A\[Request interrupted[^]]*\]\s*")
_NOT_TYPED = re.compile(
    r"Implement the following plan:|This session is being continued"
    r"|Caveat: The messages below|\w+(?::\w+)? hook (?:feedback|blocking error|additional context)"
    r"|API Error|Unknown (?:skill|slash command):"
    r"|Base directory for this skill:|\[Image: (?:source|original)|Tool loaded\.$|Operation stopped by hook"
    r'|\{"task_id":'
)
_COMMAND = re.compile(r"\A/[\w:.-]+(?:\s+|\Z)")
# A chat bridge names the paired person who wrote. An event from a webhook has no sender.
_CHANNEL = re.compile(r"<channel source=[^<>]*>")
_SENDER = re.compile(r' user(?:_id)?="')


def tagged(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0].strip()


def typed_part(text: str) -> str:
    """What a person typed, without all that the client puts around it or in its place."""
    if text.lstrip().startswith(_NOTIFICATIONS):  # the client adds a line of its own after these
        return ""
    text = wrappers.unwrapped(text)
    if text.startswith(("<command-name>", "<command-message>")):
        arguments = tagged("command-args", text)
        # The client's own commands come name first, and one word after them is an option: `/model opus`.
        return "" if text.startswith("<command-name>") and " " not in arguments else arguments
    if channel := _CHANNEL.match(text):
        return text[channel.end() :].partition("</channel>")[0].strip() if _SENDER.search(channel[0]) else ""
    text = _INTERRUPT.sub("", text)
    return "" if _NOT_TYPED.match(text) else text


def without_command(text: str) -> str:
    """A slash command is logged now as it was typed, and now as its arguments alone."""
    return _COMMAND.sub("", text)


def answers_in(text: str) -> dict[str, str]:
    """From a result's prose, `"question"="answer", "question"="answer".`, in which no quote is escaped."""
    pairs = (pair.partition('"="') for pair in text.partition('"')[2].rpartition('"')[0].split('", "'))
    answers: dict[str, list[str]] = {}
    asked = ""
    for question, sign, answer in pairs:
        if sign:
            answers[asked := question] = [answer]
        elif asked:
            answers[asked].append(question)
    return {question: '", "'.join(parts) for question, parts in answers.items()}
