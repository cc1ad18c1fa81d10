"""What the headings and lead-ins of a Markdown text say of the items under them."""

import re

from msgspec import Struct
from msgspec.structs import replace

from observer.sharing import rule_sentences as grammar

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
# It says what to do, though it stands under a heading such as "Avoid".
_ENDORSES = re.compile(r"(?i)\W*(?:[✅✓✔👍]|(?:instead|good|correct|better|preferred)[ *_]*(?:[:,]|$))")
_FORBIDS = re.compile(r"(?i)\W*(?:never|don['’]t|do not|avoid|no)\b")
_TASK = re.compile(r"(?i)(?:how to|\w+ing (?:a|an|the|new|your))\b")
_PLANS = re.compile(r"(?i)\b(?:to-?dos?(?: list)?$|roadmap|backlog|next steps|future \w+$|table of contents)")


class Context(Struct, frozen=True):
    prefix: str = ""  # such as "Never", without which an item would say its opposite
    trigger: str = ""
    # For how many more levels a terse item is a rule, though it has no verb: "Tabs, not spaces".
    rule_levels: int = 0
    lists_plans: bool = False

    def prefixed(self, item: str) -> str:
        stands_alone = not self.prefix or _FORBIDS.match(item) or _ENDORSES.match(item)
        return item if stands_alone else f"{self.prefix}: {item}"

    def under_item(self, item: str) -> "Context":
        """An item that is only a topic, such as "Type errors", says when those under it apply."""
        context, topic = self.under(item), _words(item)
        is_topic = len(topic.split()) <= 4 and not (grammar.instructs(topic) or _ABOUT_RULES.search(topic))
        is_trigger = is_topic and topic != context.prefix and not grammar.points_back(topic)
        return replace(context, trigger=topic) if is_trigger else context

    def under(self, lead: str) -> "Context":
        words = _words(lead)
        is_negative = _PROHIBITION.search(lead) and not _DO_AND_DONT.search(words)
        is_condition = (grammar.is_condition(words) or _TASK.match(words)) and len(words) < 100
        lists_rules = _ABOUT_RULES.search(words)
        return Context(
            words if is_negative else "" if lists_rules or _ENDORSES.match(lead) else self.prefix,
            re.sub(r"(?i)^when ", "", words) if is_condition and not is_negative else self.trigger,
            2 if lists_rules else 0 if "example" in words.lower() else max(0, self.rule_levels - 1),
            bool(_PLANS.search(words)) or self.lists_plans,
        )


def _words(lead: str) -> str:
    """Without its number, emphasis and colon. A cross that stands alone stays: it says "not this"."""
    return re.sub(r"^[^\w`]+|^[\d. ]+ |[\s:：*_]+$", "", lead.replace("**", "")) or lead.strip("*: ")
