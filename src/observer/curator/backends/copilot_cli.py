"""Copilot CLI as a model, with the user's GitHub login or the provider that its variables name."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from observer.agents import settings_file
from observer.agents.copilot import AGENT
from observer.config import credentials
from observer.config.backends import COPILOT_CLI
from observer.config.settings import Curator
from observer.curator.backends import client
from observer.curator.backends.protocol import Login, Recipient, Request, Response

_FLAGS = """
    --available-tools=none --no-custom-instructions --disable-builtin-mcps --no-remote-export
    --no-auto-update --output-format=json --usage-output-file=usage.json
"""
_USD_PER_CREDIT, _USD_PER_PREMIUM_REQUEST = 0.01, 0.04


def _account_file(variables: Mapping[str, str]) -> Path:
    return Path(client.profile(AGENT, variables).folder(), "config.json")


def login(curator: Curator, variables: dict[str, str]) -> Login:
    if address := credentials.address(curator, variables):
        # Another provider may lack our default model.
        model = variables.get("COPILOT_MODEL", "") if curator.model == COPILOT_CLI.default_model else ""
        variables = variables | ({COPILOT_CLI.address_variable: curator.base_url} if curator.base_url else {})
        return Login(variables, Recipient(address), ("COPILOT_PROVIDER_*",), model=model, counts_calls=True)
    users = settings_file.values("lastLoggedInUser", [str(_account_file(variables))])
    if user := (users[0] if users else None) or {}:  # a token in the shell would take this login's place
        variables = {name: value for name, value in variables.items() if name not in COPILOT_CLI.login_tokens}
    host = variables.get("COPILOT_GH_HOST") or variables.get("GH_HOST") or user.get("host", "github.com")
    found = client.recipient(host.removeprefix("https://"), *client.places(variables, ["COPILOT_"]).values())
    recipient = Recipient("GitHub Copilot", (found.address, *found.details), user.get("login", ""))
    # No command says whether it is logged in. It also takes a token, or the login of `gh`.
    has_token = any(name in variables for name in COPILOT_CLI.login_tokens)
    may_work = user or has_token or shutil.which("gh", path=variables.get("PATH"))
    obstacle = None if may_work else client.logged_out(COPILOT_CLI)
    return Login(variables, recipient, (), obstacle, uses_plan=True, counts_calls=True)


def ask(request: Request) -> Response:
    with client.empty_folder() as folder:
        # No flag turns off hooks, MCP servers or the saved session. So it gets a home with only the account.
        (home := folder / "home").mkdir()
        (home / "config.json").symlink_to(_account_file(os.environ))
        (home / "settings.json").write_text(json.dumps({"disableAllHooks": True}))
        own = {AGENT.folder_variable: str(home), "COPILOT_MODEL": request.model, "COPILOT_ALLOW_ALL": "0"}
        prompt = f"{client.instructions(request)}\n{request.prompt}"
        process = client.run(["copilot", *_FLAGS.split()], os.environ | own, prompt, folder)
        usage = settings_file.SettingsFile(folder / "usage.json").data
    latest = client.latest_events(process.stdout)
    if (message := latest.get("assistant.message")) and not process.returncode:
        response = Response(
            client.json_in(message["data"]["content"]), model=message["data"].get("model", "")
        )
    elif error := latest.get("session.error"):
        said, status = error["data"]["message"], error["data"].get("statusCode")
        response = Response(failure=client.failure(COPILOT_CLI, said, status))
    else:
        return Response(failure=client.exit_failure(COPILOT_CLI, process))
    for metrics in usage.get("modelMetrics", {}).values():
        response.input_tokens += metrics["usage"]["inputTokens"]
        response.output_tokens += metrics["usage"]["outputTokens"]
    for_credits = (usage.get("totalNanoAiu") or 0) / 1e9 * _USD_PER_CREDIT
    for_requests = (usage.get("totalPremiumRequestCost") or 0) * _USD_PER_PREMIUM_REQUEST
    response.cost_usd = for_credits or for_requests or None
    return response
