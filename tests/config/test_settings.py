import pytest

from observer.config import settings
from observer.config.settings import Home


def test_the_environment_overrides_the_file_and_comments_survive(world):
    world.state.mkdir()
    (world.state / "config.toml").write_bytes(b"\xef\xbb\xbf# mine\r\n[daemon]\r\ninterval_secs = 10\r\n")
    world.run("config", "set", "recall.session_bytes", "2")
    assert "# mine" in (world.state / "config.toml").read_text()
    assert world.json("config", "get", "daemon.interval_secs") == 10
    world.env["OBSERVER_RECALL_SESSION_BYTES"] = "7"
    assert world.json("config", "get")["recall.session_bytes"] == 7
    assert world.state.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"[curator]\nbakend = 'offline'", "Did you mean curator.backend?"),
        (b"[curatr]\nbackend = 'offline'", "curatr.backend"),
        (b"[curator]\nbackend = 'gpt'", "anthropic, openai, gemini, offline"),
        (b"[daemon]\ninterval_secs = -1", "daemon.interval_secs"),
        (b"[curator]\ndaily_budget_usd = nan", "curator.daily_budget_usd"),
        (b"[daemon\n", "line 1"),
        ("[daemon]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(world, content, named):
    world.state.mkdir()
    (world.state / "config.toml").write_bytes(content)
    assert named in world.run("list", code=1).stderr
    assert named in world.status()["problems"][0]


def test_the_retired_setting_is_ignored_and_taken_out_even_of_a_file_with_a_mistake(world):
    home = Home(world.state)
    home.create()
    home.config.write_text("# mine\n[recall]\n# few\nsession_limit = 7\nsession_bytes = 9  # small\n")
    world.env["OBSERVER_RECALL_SESSION_LIMIT"] = "7"
    assert "recall.session_limit" not in world.json("config", "get")
    home.config.write_text(home.config.read_text() + "typo = 1\n")
    settings.remove_retired(home)
    assert home.config.read_text() == "# mine\n[recall]\n# few\nsession_bytes = 9  # small\ntypo = 1\n"


def test_a_bad_value_or_variable_changes_nothing(world):
    assert "curator.model" in world.run("config", "set", "curator.modle", "x", code=2).stderr
    assert (
        "Expected a number" in world.run("config", "set", "curator.daily_budget_usd", "0,50", code=2).stderr
    )
    assert not (world.state / "config.toml").exists()
    world.env["OBSERVER_DAEMON_INTERVAL"] = "1"
    assert "OBSERVER_DAEMON_INTERVAL" in world.run("status", code=1).stderr
