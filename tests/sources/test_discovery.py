"""Folders of transcripts may be links."""

from observer.sources.discovery import Location


def test_a_linked_folder_is_walked_once_and_a_link_to_a_parent_not_at_all(tmp_path):
    root, elsewhere = tmp_path / "projects", tmp_path / "synced"
    for folder in (root / "own", elsewhere / "subagents", tmp_path / "private"):
        folder.mkdir(parents=True)
        (folder / "a.jsonl").touch()
    links = {
        "-alias": root / "own",
        "linked": elsewhere,
        "twice": elsewhere,
        "up": tmp_path,
        "gone": root / "x",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    (elsewhere / "back").symlink_to(root)
    assert list(Location(root, "*.jsonl").files([])) == [
        f"{root}/own/a.jsonl",
        f"{root}/linked/subagents/a.jsonl",
    ]
