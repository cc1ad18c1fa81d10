"""Codex as a model, with the user's login or the provider that its settings name."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from observer.agents import settings_file
from observer.agents.codex import AGENT
from observer.config.backends import CODEX_CLI
from observer.config.settings import Curator
from observer.curator.backends import client
from observer.curator.backends.protocol import Login, Request, Response

_FLAGS = "--ephemeral --ignore-user-config --ignore-rules --skip-git-repo-check --json -s read-only"
_SETTINGS = {
    "approval_policy": "never",
    "model_reasoning_effort": "low",
    "project_doc_max_bytes": 0,
    "web_search": "disabled",
}
_OFF = """
    include_environment_context include_permissions_instructions include_collaboration_mode_instructions
    skills.include_instructions tools.experimental_request_user_input.enabled agents.enabled analytics.enabled
    features.hooks features.memories features.shell_tool features.multi_agent features.apps features.plugins
    features.goals features.view_image features.image_generation features.sleep_tool features.tool_suggest
    features.shell_snapshot features.unbounded_connection_retries
"""
# A model's entry in the catalog brings tools that no setting removes, and a more expensive service tier.
_PLAIN_MODEL: dict[str, Any] = {
    **dict.fromkeys(("tool_mode", "apply_patch_tool_type", "multi_agent_version", "default_service_tier")),
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}
# Of the user's settings, only those apply that say where a call goes and with which login.
_ROUTING = """
    model_provider openai_base_url chatgpt_base_url cli_auth_credentials_store forced_login_method
    forced_chatgpt_workspace_id
"""
_SYSTEM_SETTINGS = "/etc/codex/config.toml"
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}  # of its built-in providers
_JOINER = "\u2060"  # invisible; after a $, it keeps Codex from sending the skill of that name


def _user_settings(variables: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return config.toml, and the table of the provider that it chooses, if that is one of the user's."""
    path = client.profile(AGENT, variables).settings_file()
    settings = settings_file.SettingsFile(_SYSTEM_SETTINGS).data | settings_file.SettingsFile(path).data
    return settings, settings.get("model_providers", {}).get(settings.get("model_provider"), {})


def login(curator: Curator, variables: dict[str, str]) -> Login:
    settings, provider = _user_settings(variables)
    name = settings.get("model_provider", "openai")
    is_openai = name == "openai"
    address = settings.get("openai_base_url") if is_openai else provider.get("base_url")
    if name in _LOCAL_PORTS:
        port = variables.get("CODEX_OSS_PORT") or _LOCAL_PORTS[name]
        address = variables.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1"
    prefix = "AWS_" if name.startswith("amazon") else "OPENAI_"
    moving = {} if address else client.places(variables, [prefix]) | client.places(provider.get("aws", {}))
    address = address or ("OpenAI" if is_openai else name)
    recipient = client.recipient(address, settings.get("chatgpt_base_url", ""), *moving.values())
    secrets = (provider.get("env_key", ""), *provider.get("env_http_headers", {}).values(), *moving)
    if not is_openai and not provider.get("requires_openai_auth"):
        # Another provider may lack our default model.
        model = settings.get("model", "") if curator.model == CODEX_CLI.default_model else ""
        return Login(variables, recipient, secrets, model=model)
    # The client would silently prefer a key in the environment to its login, and bill that key.
    keyless = {name: value for name, value in variables.items() if name not in CODEX_CLI.key_variables}
    if client.run(["codex", "login", "status"], keyless).returncode == 0:
        modes = settings_file.values("auth_mode", [f"{client.profile(AGENT, variables).folder()}/auth.json"])
        return Login(keyless, recipient, secrets, uses_plan="apikey" not in modes)
    obstacle = None if CODEX_CLI.has_key(variables) else client.logged_out(CODEX_CLI)
    return Login(variables, recipient, (*secrets, *CODEX_CLI.key_variables), obstacle)


def _routing() -> tuple[dict[str, Any], dict[str, str]]:
    """Return the settings that route a call, and variables for their secrets: anyone can read arguments."""
    settings, provider = _user_settings(os.environ)
    routing = {key: settings[key] for key in _ROUTING.split() if key in settings}
    headers = provider.pop("http_headers", {})
    if token := provider.pop("experimental_bearer_token", ""):
        headers["Authorization"] = f"Bearer {token}"
    names = {header: f"OBSERVER_HEADER_{number}" for number, header in enumerate(headers)}
    if names:
        provider["env_http_headers"] = names | provider.get("env_http_headers", {})
    if provider:
        routing["model_providers"] = {settings["model_provider"]: provider}
    return routing, {names[header]: value for header, value in headers.items()}


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def ask(request: Request) -> Response:
    listed = client.run(["codex", "debug", "models", "--bundled"], os.environ)
    if listed.returncode:
        return Response(failure=client.exit_failure(CODEX_CLI, listed))
    models = json.loads(listed.stdout)["models"]
    unlisted = models[0] | {"slug": request.model, "use_responses_lite": False}
    entry = next((model for model in models if model["slug"] == request.model), unlisted)
    routing, secrets = _routing()
    with client.empty_folder() as folder:
        (folder / "models.json").write_text(json.dumps({"models": [entry | _PLAIN_MODEL]}))
        (folder / "schema.json").write_text(json.dumps(request.schema))
        (folder / "system.md").write_text(request.system, "utf-8")
        settings = routing | _SETTINGS | dict.fromkeys(_OFF.split(), False)
        settings["model_catalog_json"] = str(folder / "models.json")
        settings["model_instructions_file"] = str(folder / "system.md")
        command = ["codex", "exec", *_FLAGS.split(), "-m", request.model, "--output-schema", "schema.json"]
        command += [f"--config={key}={_toml(value)}" for key, value in settings.items()]
        prompt = request.prompt.replace("$", "$" + _JOINER)
        process = client.run([*command, "-"], os.environ | secrets, prompt, folder)
    latest = client.latest_events(process.stdout)
    if failed := latest.get("turn.failed"):
        said = str(failed.get("error", {}).get("message"))
        # It gives no status, but passes on the server's JSON only for a bad request.
        return Response(failure=client.failure(CODEX_CLI, said, 400 if said.startswith("{") else None))
    if not (done := latest.get("turn.completed")):
        return Response(failure=client.exit_failure(CODEX_CLI, process))
    text, usage = latest.get("item.completed", {}).get("item", {}).get("text", ""), done["usage"]
    text = re.sub(rf"{_JOINER}|\\u2060", "", text)
    return Response(text, usage["input_tokens"], usage["output_tokens"], model=request.model)
