"""Scores which lessons bear on a prompt, from the lessons' text alone."""

import argparse
from pathlib import Path

from common import rows, share, throwaway_store

from observer.lessons import actions, intake
from observer.lessons.changes import transaction
from observer.recall import selection
from observer.recall.selection import RELEVANT_PER_PROMPT
from observer.recall.snapshot import GLOBAL, Snapshot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds lesson-pairs.jsonl, prompts.jsonl and messages.jsonl"
    )
    folder = parser.parse_args().folder
    with throwaway_store() as store:
        with transaction(store):
            for text in dict.fromkeys(row["a"] for row in rows(folder / "lesson-pairs.jsonl")):
                actions.take(store, "accept", intake.add(store, None, text)[0].id)
        snapshot = Snapshot(str(store.home.root))
    cards = snapshot.pool(GLOBAL)

    def shown(prompt: str) -> list[str]:
        scores = selection.prompt_scores(snapshot, cards, prompt)
        bearing = sorted((number for number in scores if scores[number] >= 1), key=lambda n: -scores[n])
        return [snapshot.lesson(number).body for number in bearing[:RELEVANT_PER_PROMPT]]

    prompts = rows(folder / "prompts.jsonl")
    wanting, others = ([row for row in prompts if bool(row["lesson"]) is has] for has in (True, False))
    random = [row for row in rows(folder / "messages.jsonl") if row.get("sample") == "random"]
    print(f"{len(cards)} active lessons")
    share(
        "prompts that got their lesson",
        sum(row["lesson"] in shown(row["prompt"]) for row in wanting),
        len(wanting),
    )
    share(
        "prompts without one that got something",
        sum(bool(shown(row["prompt"])) for row in others),
        len(others),
    )
    share(
        "random real messages that got something",
        sum(bool(shown(row["text"])) for row in random),
        len(random),
    )


if __name__ == "__main__":
    main()
