"""Reads lessons from instruction files, rule files and an agent's memory notes."""

import re
from bisect import bisect
from itertools import pairwise, zip_longest
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from msgspec import Struct
from msgspec.structs import replace

from observer.agents.spec import AGENTS, BLOCK_END, BLOCK_START
from observer.core.model import Kind, Status
from observer.core.project import locate
from observer.core.text import one_line, split_sentences
from observer.lessons.render import documents
from observer.lessons.render.documents import Fields
from observer.sharing import rule_sentences as grammar

SUFFIXES = (".md", ".mdc", ".markdown")
_OF_A_FOLDER = {Path(name).name.lower() for agent in AGENTS.values() for name in agent.folder_instructions}
_OTHER_NAMES = {"memory.md", "copilot-instructions.md", ".cursorrules", ".clinerules", ".windsurfrules"}
_NAMES = _OF_A_FOLDER | _OTHER_NAMES
_FOLDERS = {"rules", "memory", "instructions", ".clinerules"}
_SCOPE_KEYS = ("paths", "globs", "applyTo")  # Claude Code's, Cursor's and Copilot's
_NOTE_KINDS = {"feedback": Kind.RULE, "user": Kind.FACT, "project": Kind.FACT, "reference": Kind.FACT}
_NOTE_PART = re.compile(r"(?im)^\W*(why|how to apply)\W*?:\**")
# Our own block, comments, and lines that are only a tag.
_NOT_THEIR_TEXT = re.compile(
    rf"(?sm){re.escape(BLOCK_START)}.*?{re.escape(BLOCK_END)}"
    r"|(?<!`)<!--.*?-->|^[ \t]*</?[\w-]+[^<>\n]*>[ \t]*$"
)

# What the headings and lead-ins of a Markdown text say of the items under them.
_ABOUT_RULES = re.compile(
    r"(?i)\b(?:rules?|conventions?|style|guidelines?|guardrails?|standards?|principles?|practices?"
    r"|polic(?:y|ies)|constraints?|preferences?|naming|formatting|gotchas?|checklist|always|must|do(?:'?s)?)\b"
    r"|规则|规范|约定|原则|ルール|規約|方針"
)
_PROHIBITION = re.compile(
    r"(?i)\b(?:never|don['’]?ts?|not|avoid|forbidden|prohibited|banned|anti-?patterns?)\b"
    r"|\bask (?:first|before)\b"
    # To miss one would turn the items under it into their opposites, so other languages count here too.
    r"|\b(?:nie|niemals|nicht|verboten|vermeiden|jamais|interdit\w*|pas|[eé]vit[ae]r?|nunca"
    r"|proh?ibid[oa]s?|não|no hacer|vietato|нельзя|никогда|запрещ\w*)\b"
    r"|禁止|不要|严禁|避免|いけない|しないこと|금지|[❌🚫⛔]"
)
_DO_AND_DONT = re.compile(r"(?i)\bdo'?s?\b.*(?:\band\b|[&/])")
# An item that says what to do, though it is under a heading such as "Avoid".
_ENDORSES = re.compile(r"(?i)\W*(?:[✅✓✔👍]|(?:instead|good|correct|better|preferred)[ *_]*(?:[:,]|$))")
_FORBIDS = re.compile(r"(?i)\W*(?:never|don['’]t|do not|avoid|no)\b")
_TASK = re.compile(r"(?i)(?:how to|\w+ing (?:a|an|the|new|your))\b")
_PLANS = re.compile(r"(?i)\b(?:to-?dos?(?: list)?$|roadmap|backlog|next steps|future \w+$|table of contents)")

_MAX_PARAGRAPH_CHARS, _MAX_ITEM_CHARS = 300, 600  # of longer ones, each sentence is judged alone
_LISTS = ("bullet_list", "ordered_list")
_POINTS_ON = re.compile(
    r"(?i)\b(?:following|follows|below|these|this|like|with|using|via|by|as|run|use|add|example)\b"
)
_INTRODUCES = re.compile(r"(?:[:：][*_]*|\b(?:with|using|via|like|run|use|add))$|^[^\w*]*\*\*[^*.!]+\*\*$")
# A ticked box, a line of an index, an include, and what a file says of itself.
_NEVER_A_RULE = re.compile(r"\[[xX]\]|\[[^\]]*\]\([^)]*\)(?:$|:| [-—–])|@\S+$|This (?:file|document|guide) ")


class ImportedLesson(Struct):
    """A lesson as another tool or an instruction file has it."""

    text: str
    tool: str = ""
    kind: Kind = Kind.RULE
    trigger: str = ""
    why: str = ""
    paths: list[str] = []  # its scope
    line: int = 0
    confidence: float | None = None
    status: Status = Status.PENDING
    folder: str = ""  # its project, where the file names one: a path, or a hash of one
    own_id: str = ""  # of an instinct that observer wrote


class ParsedFile(Struct):
    lessons: list[ImportedLesson] = []
    passed_over: list[ImportedLesson] = []  # entries, list items and paragraphs that are not lessons
    notes: list[str] = []  # what else was left out or changed, and why


def read(path: Path, text: str) -> ParsedFile:
    front_matter, content = documents.split(text)
    if not re.search(r"(?m)^[\w-]+ ?:", front_matter):  # the file opens with a horizontal rule
        front_matter, content = "", text
    fields, first_line = documents.parse(front_matter), text.count("\n") - content.count("\n")
    content = "\n" * first_line + _NOT_THEIR_TEXT.sub(lambda match: "\n" * match[0].count("\n"), content)
    # A list that opens the file is one of rules. In a rule file, so is one under the title.
    is_rule_file = "rules" in f"{path.parent.name}/{path.name}".lower()
    parsed = _note(fields, content) or read_rules(content, rule_levels=2 if is_rule_file else 1)
    paths = _scope(path, fields)
    for lesson in parsed.lessons:
        lesson.paths = paths
    if imports := re.findall(r"(?m)^[ \t]*(?:- )?@(\S+\.md)[ \t]*$", content):
        parsed.notes.append(f"it includes {', '.join(imports)}, which must be imported separately.")
    if BLOCK_START in text:
        remedy = f"`observer export --to {path.name}` offers your colleagues' lines in it for review"
        parsed.notes.append(f"observer's block was skipped. Import the .observer folder; {remedy}.")
    return parsed


def is_named_as_instructions(path: Path, top: Path) -> bool:
    """Return whether a file under the folder `top` has the name or the place of an instruction file."""
    folders = {part.lower() for part in path.relative_to(top.parent).parent.parts}
    return path.name.lower() in _NAMES or (path.suffix.lower() in SUFFIXES and bool(folders & _FOLDERS))


def is_surely_instructions(path: Path, text: str) -> bool:
    """Return whether its name or its scope proves that this is an instruction file."""
    has_scope = re.search(rf"(?m)^(?:{'|'.join(_SCOPE_KEYS)}) ?:", documents.split(text)[0])
    return path.name.lower() in _NAMES or bool(has_scope)


def _scope(path: Path, fields: Fields) -> list[str]:
    if documents.field_text(fields, "alwaysApply").lower() == "true":
        return []
    if globs := [glob for key in _SCOPE_KEYS for glob in documents.field_list(fields, key)]:
        return [] if {"**", "**/*", "*"}.intersection(globs) else globs
    # An agent reads a subfolder's file only for work in that folder.
    place, folder = locate(str(path.parent)), path.parent.resolve()
    if not place.in_git or path.name.lower() not in _OF_A_FOLDER:
        return []
    parts = folder.relative_to(place.checkout).parts
    inside = parts[:-1] if folder.name.startswith(".") else parts
    return ["/".join([*inside, "**"])] if inside else []


def _note(fields: Fields, content: str) -> ParsedFile | None:
    """Read a memory note: one lesson, or a list of rules. Return None for any other file."""
    metadata = fields.get("metadata")
    fields = fields | metadata if isinstance(metadata, dict) else fields
    if (kind := _NOTE_KINDS.get(documents.field_text(fields, "type").lower())) is None:
        return None
    body, *labelled = _NOTE_PART.split(content)
    parts = {label.lower(): one_line(text) for label, text in zip(labelled[::2], labelled[1::2], strict=True)}
    if not parts and re.search(r"(?m)^\s*[-*] ", body) and (listed := read_rules(content)).lessons:
        return listed
    body = re.sub(r"(?m)^#+ .*$", "", body)
    line = body.count("\n", 0, len(body) - len(body.lstrip())) + 1
    is_short = 0 < len(body.strip()) <= _MAX_ITEM_CHARS
    text = body.strip() if is_short else documents.field_text(fields, "description") or body.strip()
    if not re.search(r"(?m)^\s*(?:[-*] |```)", text):
        text = one_line(text)
    text = f"{text} {parts.get('how to apply', '')}".strip()
    if not text:
        return ParsedFile(passed_over=[ImportedLesson("An empty note", line=1)])
    return ParsedFile([ImportedLesson(text, kind=kind, why=parts.get("why", ""), line=line)])


def read_rules(text: str, rule_levels: int = 0) -> ParsedFile:
    """Find the rules in Markdown, each with what it needs from its heading or list to stand alone."""
    # With HTML on, a tag such as <rules> would swallow the list under it.
    tree = SyntaxTreeNode(MarkdownIt("commonmark", {"html": False}).enable("table").parse(text))
    prose = "\n".join(node.content for node in tree.walk() if node.type == "inline")
    finder = _RuleFinder(is_english=grammar.is_english(prose))
    finder.add_blocks(tree.children, _Context(rule_levels=rule_levels))
    return finder.parsed


class _Context(Struct, frozen=True):
    """What headings and lead-ins say of the items under them."""

    prefix: str = ""  # such as "Never", without which an item would say its opposite
    trigger: str = ""
    # For how many more levels a terse item is a rule, though it has no verb: "Tabs, not spaces".
    rule_levels: int = 0
    lists_plans: bool = False

    def prefixed(self, item: str) -> str:
        stands_alone = not self.prefix or _FORBIDS.match(item) or _ENDORSES.match(item)
        return item if stands_alone else f"{self.prefix}: {item}"

    def under_item(self, item: str) -> "_Context":
        """An item that is only a topic, such as "Type errors", says when those under it apply."""
        context, topic = self.under(item), _words(item)
        is_topic = len(topic.split()) <= 4 and not (grammar.instructs(topic) or _ABOUT_RULES.search(topic))
        is_trigger = is_topic and topic != context.prefix and not grammar.points_back(topic)
        return replace(context, trigger=topic) if is_trigger else context

    def under(self, lead: str) -> "_Context":
        words = _words(lead)
        is_negative = _PROHIBITION.search(lead) and not _DO_AND_DONT.search(words)
        is_condition = (grammar.is_condition(words) or _TASK.match(words)) and len(words) < 100
        lists_rules = _ABOUT_RULES.search(words)
        return _Context(
            words if is_negative else "" if lists_rules or _ENDORSES.match(lead) else self.prefix,
            re.sub(r"(?i)^when ", "", words) if is_condition and not is_negative else self.trigger,
            2 if lists_rules else 0 if "example" in words.lower() else max(0, self.rule_levels - 1),
            bool(_PLANS.search(words)) or self.lists_plans,
        )


def _words(lead: str) -> str:
    """Strip a lead-in's number, emphasis and colon. A lone cross mark stays: it means "not this"."""
    return re.sub(r"^[^\w`]+|^[\d. ]+ |[\s:：*_]+$", "", lead.replace("**", "")) or lead.strip("*: ")


class _RuleFinder:
    def __init__(self, *, is_english: bool) -> None:
        self.parsed = ParsedFile()
        self._is_english = is_english

    def add_blocks(self, blocks: list[SyntaxTreeNode], outer: _Context, *, in_item: bool = False) -> None:
        headings: dict[str, _Context] = {}
        section = context = outer
        taken = None
        for block, following in zip_longest(blocks, blocks[1:]):
            if block.type == "heading":
                headings = {tag: above for tag, above in headings.items() if tag < block.tag}
                section = context = [outer, *headings.values()][-1].under(_text(block))
                # A title such as "Guidelines" also covers descriptions, so it makes no item a rule.
                headings[block.tag] = replace(section, rule_levels=0) if block.tag == "h1" else section
            elif block.type == "blockquote":
                self.add_blocks(block.children, section)
            elif block.type in _LISTS and block is not taken:
                for item in block.children:
                    self.add_blocks(item.children, context, in_item=True)
                context = section
            elif block.type == "paragraph" and _text(block):
                text = _text(block)
                is_item = in_item and block is blocks[0]
                is_label = _INTRODUCES.search(text)
                if following and following.type in _LISTS and (is_label or is_item):
                    if self._add_lead(block, following, section):
                        taken = following
                    context = (section.under_item if is_item else section.under)(split_sentences(text)[-1])
                elif is_label and following and following.type in ("fence", "code_block", "table"):
                    self._add_if_whole(block, section)
                else:
                    self._add_paragraph(block, section, is_item=is_item)
            elif block.type == "table":
                cells = (node.content for node in block.children[0].walk() if node.type == "inline")
                self._pass_over(block, f"A table: {', '.join(cells)}")

    def _add_lead(self, lead: SyntaxTreeNode, items: SyntaxTreeNode, context: _Context) -> bool:
        """Add a list's lead-in. Return whether the list is part of it, as after "Use these prefixes:"."""
        text = _text(lead)
        is_rule = self._is_english and grammar.instructs(text.rstrip(":*") + ".")
        if not is_rule or len(grammar.plain(text).split()) < 3:
            if len(text.split()) > 4:  # a shorter one is a label, like a heading
                self._pass_over(lead, text)
            return False
        parts = [_text(node) for node in items.walk() if node.type == "paragraph"]
        whole = f"{text.rstrip(':')}: {'; '.join(part.rstrip('.;,') for part in parts)}"
        if sum(map(grammar.instructs, parts)) * 2 <= len(parts) and len(whole) <= _MAX_ITEM_CHARS:
            self._add(whole, _line(lead), context)
            return True
        self._add_if_whole(lead, context)
        return False

    def _add_if_whole(self, lead: SyntaxTreeNode, context: _Context) -> None:
        """Add a paragraph that introduces something, without a last sentence that needs what follows."""
        *earlier, last = split_sentences(_text(lead))
        is_whole = len(grammar.plain(last).split()) > 4 and not _POINTS_ON.search(" ".join(last.split()[-3:]))
        text = " ".join([*earlier, re.sub(r":(\W*)$", r"\1", last)] if is_whole else earlier)
        is_caption = not (earlier or context.rule_levels or grammar.is_standing(text))  # "Run all tests:"
        if self._is_english and not is_caption and len(text) <= _MAX_ITEM_CHARS and grammar.instructs(text):
            self._add(text, _line(lead), context)
        else:
            self._pass_over(lead, _text(lead))

    def _add_paragraph(self, block: SyntaxTreeNode, context: _Context, *, is_item: bool) -> None:
        if block.children[0].content.startswith("[ ] "):  # a task, unless the list says when to go through it
            if context.trigger or context.rule_levels:
                context = replace(context, rule_levels=1)
            else:
                context = replace(context, lists_plans=True)
        if lines := self._listed_lines(block, context):
            section = context
            for text, line in lines:
                if text.endswith((":", "：")) or (text.istitle() and not grammar.instructs(text)):
                    context = section.under(text)  # it is a heading
                else:
                    self._judge(text, line, context, is_item=True)
            return
        text, first = _text(block), _line(block)
        if len(text) <= (_MAX_ITEM_CHARS if is_item else _MAX_PARAGRAPH_CHARS):
            self._judge(text, first, context, is_item=is_item)
        elif self._is_english:
            rows = block.children[0].content.split("\n")
            starts = [len(one_line(" ".join(rows[:number]))) for number in range(1, len(rows))]
            for statement in grammar.statements(text):
                line = first + bisect(starts, text.find(statement))
                self._judge(statement, line, context, is_item=False)
        else:
            self._pass_over(block, text)

    def _judge(self, text: str, line: int, context: _Context, *, is_item: bool) -> None:
        if self._is_rule(text, context, is_item=is_item):
            self._add(text, line, context)
        else:
            self.parsed.passed_over.append(ImportedLesson(text, line=line))

    def _listed_lines(self, block: SyntaxTreeNode, context: _Context) -> list[tuple[str, int]]:
        """If the paragraph is a list without markers, return its items with their line numbers."""
        lines = list(map(one_line, block.children[0].content.removeprefix("[ ] ").split("\n")))
        width, items = max(map(len, lines)), [([lines[0]], _line(block))]
        for number, (previous, line) in enumerate(pairwise(lines), _line(block) + 1):
            if grammar.continues(line, previous, width, in_lower_case=lines[0][:1].islower()):
                items[-1][0].append(line)
            else:
                items.append(([line], number))
        texts = [(" ".join(parts), number) for parts, number in items]
        rules = sum(self._is_rule(parts[0], _Context(), is_item=False) for parts, _ in items)
        is_terse = context.rule_levels and len(items) == len(lines) > 2 and not _text(block).endswith(".")
        return texts if (rules >= 2 and len(items) * 2 > len(lines)) or is_terse else []

    def _is_rule(self, text: str, context: _Context, *, is_item: bool) -> bool:
        words = grammar.plain(text)
        has_prose = " " in words and re.search(r"\w", words.replace("‹code›", ""))
        is_entry = re.match(r"‹code› ?[-—–:：(]", words)  # of a list of files or commands
        is_terse_rule = context.rule_levels and has_prose and not (is_entry or grammar.points_back(text))
        if _NEVER_A_RULE.match(text) or (context.lists_plans and not grammar.is_standing(text)):
            return False
        if not words or words.endswith((":", "：")) or len(text) > _MAX_ITEM_CHARS:
            return False
        if is_item and (context.prefix or is_terse_rule):
            return True
        # A file may mix languages.
        if grammar.instructs(text) and (self._is_english or grammar.is_english(text)):
            return True
        is_foreign = not self._is_english or grammar.foreign_share(words) > 0.5
        return is_foreign and not is_entry and grammar.may_instruct_in_another_language(words)

    def _pass_over(self, block: SyntaxTreeNode, text: str) -> None:
        self.parsed.passed_over.append(ImportedLesson(text, line=_line(block)))

    def _add(self, text: str, line: int, context: _Context) -> None:
        text = re.sub(r"(`+).+?\1|\*\*", lambda match: match[0] if match[1] else "", text)
        self.parsed.lessons.append(ImportedLesson(context.prefixed(text), trigger=context.trigger, line=line))


def _text(block: SyntaxTreeNode) -> str:
    return one_line(block.children[0].content).removeprefix("[ ] ") if block.children else ""


def _line(block: SyntaxTreeNode) -> int:
    return block.map[0] + 1 if block.map else 0
