"""Who gets a curator's calls in a given environment. A client is asked; no model is called."""

from collections.abc import Mapping
from typing import NamedTuple

from observer.config import credentials
from observer.config.settings import Curator, Home
from observer.curator.backends import claude_cli
from observer.curator.backends.protocol import DIRECT_VARIABLE, Failure, Recipient


class Route(NamedTuple):
    variables: dict[str, str]  # the call's whole environment
    recipient: Recipient | None  # None: the client does not say
    secrets: tuple[str, ...]  # the variables that it may sign in with, as names or globs
    obstacle: Failure | None = None
    uses_plan: bool = False


def here(home: Home, curator: Curator) -> Route:
    return find(curator, credentials.environment(home, curator.provider))


def find(curator: Curator, given: Mapping[str, str]) -> Route:
    backend, variables = curator.provider, dict(given)
    lacking = backend.missing(variables)
    obstacle = lacking and Failure(*lacking)
    if not backend.client:
        recipient = Recipient(credentials.address(curator, variables))
        return Route(_without_proxy(variables, recipient), recipient, backend.secret_variables, obstacle)
    if obstacle:
        return Route(variables, None, backend.secret_variables, obstacle)
    login = claude_cli.login(curator, variables)
    variables = _without_proxy(login.variables, login.recipient) if login.recipient else login.variables
    return Route(variables, login.recipient, login.secrets, login.obstacle, login.uses_plan)


def _without_proxy(variables: dict[str, str], recipient: Recipient) -> dict[str, str]:
    """The SDKs and the client send even a call to localhost through a proxy, unless NO_PROXY names it."""
    places = (recipient.address, *recipient.details)
    if not (hosts := [credentials.host_of(place) for place in places if credentials.is_local(place)]):
        return variables
    names = ("NO_PROXY", "no_proxy")
    exempt = [host.strip() for name in names for host in variables.get(name, "").split(",")] + hosts
    listed = "*" if "*" in exempt else ",".join(dict.fromkeys(filter(None, exempt)))
    return variables | dict.fromkeys((*names, DIRECT_VARIABLE), listed)
