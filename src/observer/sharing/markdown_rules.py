"""Finds the rules in a Markdown text, each with what it needs from its heading or list to stand alone."""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from msgspec.structs import replace

from observer.core.text import one_line
from observer.sharing import rule_sentences as grammar
from observer.sharing.found import Foreign, Reading
from observer.sharing.list_context import Context

MAX_PARAGRAPH_CHARS, MAX_ITEM_CHARS = 300, 600  # of longer ones, each sentence is judged alone
_LISTS = ("bullet_list", "ordered_list")
_POINTS_ON = re.compile(
    r"(?i)\b(?:following|follows|below|these|this|like|with|using|via|by|as|run|use|add|example)\b"
)
_INTRODUCES = re.compile(r"(?:[:：][*_]*|\b(?:with|using|via|like|run|use|add))$|^[^\w*]*\*\*[^*.!]+\*\*$")
# A ticked box, a line of an index, an include, and what a file says of itself.
_NEVER_A_RULE = re.compile(r"\[[xX]\]|\[[^\]]*\]\([^)]*\)(?:$|:| [-—–])|@\S+$|This (?:file|document|guide) ")


def read(text: str, rule_levels: int = 0) -> Reading:
    # With HTML on, a tag such as <rules> would swallow the list under it.
    tree = SyntaxTreeNode(MarkdownIt("commonmark", {"html": False}).enable("table").parse(text))
    prose = "\n".join(node.content for node in tree.walk() if node.type == "inline")
    finder = _Finder(is_english=grammar.is_english(prose))
    finder.add_blocks(tree.children, Context(rule_levels=rule_levels))
    return finder.reading


class _Finder:
    def __init__(self, *, is_english: bool) -> None:
        self.reading = Reading()
        self._is_english = is_english

    def add_blocks(self, blocks: list[SyntaxTreeNode], outer: Context, *, in_item: bool = False) -> None:
        headings: dict[str, Context] = {}
        section = context = outer
        taken = None
        for block in blocks:
            if block.type == "heading":
                headings = {tag: one for tag, one in headings.items() if tag < block.tag}
                section = context = [outer, *headings.values()][-1].under(_text(block))
                # A title such as "Guidelines" stands above the descriptions too.
                headings[block.tag] = replace(section, rule_levels=0) if block.tag == "h1" else section
            elif block.type == "blockquote":
                self.add_blocks(block.children, section)
            elif block.type in _LISTS and block is not taken:
                for item in block.children:
                    self.add_blocks(item.children, context, in_item=True)
                context = section
            elif block.type == "paragraph" and _text(block):
                text, following = _text(block), block.next_sibling
                is_item = in_item and block is blocks[0]
                is_label = _INTRODUCES.search(text)
                if following and following.type in _LISTS and (is_label or is_item):
                    if self._add_lead(block, following, section):
                        taken = following
                    context = (section.under_item if is_item else section.under)(grammar.sentences(text)[-1])
                elif is_label and following and following.type in ("fence", "code_block", "table"):
                    self._add_if_whole(block, section)
                else:
                    self._add_paragraph(block, section, is_item=is_item)
            elif block.type == "table":
                cells = (node.content for node in block.children[0].walk() if node.type == "inline")
                self._pass_over(block, f"A table: {', '.join(cells)}")

    def _add_lead(self, lead: SyntaxTreeNode, items: SyntaxTreeNode, context: Context) -> bool:
        """Say whether the list was taken with it, as in "Use these prefixes:" and a list of words."""
        text = _text(lead)
        is_rule = self._is_english and grammar.instructs(text.rstrip(":*") + ".")
        if not is_rule or len(grammar.plain(text).split()) < 3:
            if len(text.split()) > 4:  # a shorter one is a label, like a heading
                self._pass_over(lead, text)
            return False
        parts = [_text(node) for node in items.walk() if node.type == "paragraph"]
        whole = f"{text.rstrip(':')}: {'; '.join(part.rstrip('.;,') for part in parts)}"
        if sum(map(grammar.instructs, parts)) * 2 <= len(parts) and len(whole) <= MAX_ITEM_CHARS:
            self._add(whole, _line(lead), context)
            return True
        self._add_if_whole(lead, context)
        return False

    def _add_if_whole(self, lead: SyntaxTreeNode, context: Context) -> None:
        """Add a paragraph that introduces something, without a last sentence that needs what follows."""
        *earlier, last = grammar.sentences(_text(lead))
        is_whole = len(grammar.plain(last).split()) > 4 and not _POINTS_ON.search(" ".join(last.split()[-3:]))
        text = " ".join([*earlier, *[re.sub(r":(\W*)$", r"\1", last)] * is_whole])
        is_caption = not (earlier or context.rule_levels or grammar.is_standing(text))  # "Run all tests:"
        if self._is_english and not is_caption and len(text) <= MAX_ITEM_CHARS and grammar.instructs(text):
            self._add(text, _line(lead), context)
        else:
            self._pass_over(lead, _text(lead))

    def _add_paragraph(self, block: SyntaxTreeNode, context: Context, *, is_item: bool) -> None:
        if block.children[0].content.startswith("[ ] "):  # a task, unless the list says when to go through it
            is_checklist = bool(context.trigger or context.rule_levels)
            context = replace(
                context, rule_levels=is_checklist, lists_plans=context.lists_plans or not is_checklist
            )
        if lines := self._listed_lines(block, context):
            section = context
            for text, line in lines:
                if text.endswith((":", "：")) or (text.istitle() and not grammar.instructs(text)):
                    context = section.under(text)  # it is a heading
                else:
                    self._judge(text, line, context, is_item=True)
            return
        for text, line in self._pieces(block, MAX_ITEM_CHARS if is_item else MAX_PARAGRAPH_CHARS):
            self._judge(text, line, context, is_item=is_item and text == _text(block))

    def _judge(self, text: str, line: int, context: Context, *, is_item: bool) -> None:
        if self._is_rule(text, context, is_item=is_item):
            self._add(text, line, context)
        else:
            self.reading.passed_over.append(Foreign(text, line=line))

    def _listed_lines(self, block: SyntaxTreeNode, context: Context) -> list[tuple[str, int]]:
        """The items of a paragraph that is a list without markers, with their lines. None of any other."""
        lines = [one_line(one) for one in block.children[0].content.removeprefix("[ ] ").split("\n")]
        width, items = max(map(len, lines)), [([lines[0]], _line(block))]
        for number, (previous, line) in enumerate(pairwise(lines), _line(block) + 1):
            if grammar.continues(line, previous, width, in_lower_case=lines[0][:1].islower()):
                items[-1][0].append(line)
            else:
                items.append(([line], number))
        texts = [(" ".join(parts), number) for parts, number in items]
        rules = sum(self._is_rule(parts[0], Context(), is_item=False) for parts, _ in items)
        is_terse = context.rule_levels and len(items) == len(lines) > 2 and not _text(block).endswith(".")
        return texts if (rules >= 2 and len(items) * 2 > len(lines)) or is_terse else []

    def _pieces(self, block: SyntaxTreeNode, limit: int) -> Iterator[tuple[str, int]]:
        text, lines, first = _text(block), block.children[0].content.split("\n"), _line(block)
        if len(text) <= limit:
            yield text, first
        elif self._is_english:
            starts = [len(one_line(" ".join(lines[:number]))) for number in range(1, len(lines))]
            for statement in grammar.statements(text):
                yield statement, first + sum(start <= text.find(statement) for start in starts)
        else:
            self._pass_over(block, text)

    def _is_rule(self, text: str, context: Context, *, is_item: bool) -> bool:
        words = grammar.plain(text)
        has_prose = " " in words and re.search(r"\w", words.replace("‹code›", ""))
        is_entry = re.match(r"‹code› ?[-—–:：(]", words)  # of a list of files or commands
        is_terse_rule = context.rule_levels and has_prose and not (is_entry or grammar.points_back(text))
        if _NEVER_A_RULE.match(text) or (context.lists_plans and not grammar.is_standing(text)):
            return False
        if not words or words.endswith((":", "：")) or len(text) > MAX_ITEM_CHARS:
            return False
        if is_item and (context.prefix or is_terse_rule):
            return True
        # A file may mix languages.
        if grammar.instructs(text) and (self._is_english or grammar.is_english(text)):
            return True
        is_foreign = not self._is_english or grammar.is_in_another_script(words)
        return is_foreign and not is_entry and grammar.may_instruct_in_another_language(words)

    def _pass_over(self, block: SyntaxTreeNode, text: str) -> None:
        self.reading.passed_over.append(Foreign(text, line=_line(block)))

    def _add(self, text: str, line: int, context: Context) -> None:
        text = re.sub(r"(`+).+?\1|\*\*", lambda match: match[0] if match[1] else "", text)
        self.reading.lessons.append(Foreign(context.prefixed(text), trigger=context.trigger, line=line))


def _text(block: SyntaxTreeNode) -> str:
    return one_line(block.children[0].content).removeprefix("[ ] ") if block.children else ""


def _line(block: SyntaxTreeNode) -> int:
    return block.map[0] + 1 if block.map else 0
