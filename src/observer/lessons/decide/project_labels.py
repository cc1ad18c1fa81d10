"""Short names that tell projects apart."""

from collections import Counter

from observer.store.store import Store


def by_id(store: Store) -> dict[str, str]:
    """Each project's folder name, with as many parent folders as make it the only one."""
    parts = {project.id: project.path.strip("/").split("/") for project in store.projects.all()}
    labels: dict[str, str] = {}
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        endings = {project_id: "/".join(path[-depth:]) for project_id, path in parts.items()}
        uses = Counter(endings.values())
        labels = {project_id: end or "/" for project_id, end in endings.items() if uses[end] == 1} | labels
    # Two repositories can have stood at one path, one after the other.
    return {one: labels.get(one, f"{path[-1]} ({one[:6]})") for one, path in parts.items()}
