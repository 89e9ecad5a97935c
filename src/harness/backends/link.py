"""Opens the one way out of an agent's sandbox: the gateway or, for a subscription, the tunnel."""

import os
import secrets
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.backends.login import Login, lend
from harness.gateway.provider import Provider
from harness.running.workplace import Workplace
from harness.sandbox.policy import Relay

_PORT_IN_THE_SANDBOX = 47821
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Link:
    url: str | None = None
    """The gateway as the sandbox sees it, without /v1; None under a subscription."""
    token: str = field(default="", repr=False)
    """Stands in for the key."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    socket_path: str | None = None
    """Where trusted code finds the gateway, if not at `url`."""
    settle: Callable[[], None] = lambda: None


def certificates() -> Path:
    """The sandbox has no /etc/ssl."""
    import certifi

    return Path(os.environ.get("SSL_CERT_FILE") or certifi.where()).absolute()


def open_gateway(workplace: Workplace, provider: Provider, *, for_the_sandbox: bool) -> Link:
    # Slow to import, and most commands need no server.
    from harness.gateway.app import Gateway
    from harness.server.hosting import serving

    token, task = "playfield-" + secrets.token_hex(24), workplace.task
    gateway = Gateway(provider, token, task.budget, task.record)
    listener, port, path = _listen(workplace, for_the_sandbox)
    workplace.services.enter_context(serving(gateway, listener))
    workplace.services.callback(gateway.settle)
    return Link(f"http://127.0.0.1:{port}", token, {}, path, gateway.settle)


def open_tunnel(workplace: Workplace, login: Login) -> Link:
    from harness.gateway.tunnel import USER, Tunnel

    token, task = secrets.token_hex(24), workplace.task
    task.concealer.add(lambda: login.secrets)
    if login.file:
        lent = workplace.services.enter_context(lend(login.file))
        workplace.grant(login=lent.folder)
        task.concealer.add(lent.secrets)
    listener, port, _ = _listen(workplace, for_the_sandbox=True)
    workplace.services.enter_context(Tunnel(login.hosts, token, task.record).serving(listener))
    environment = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://{USER}:{token}@127.0.0.1:{port}")
    return Link(environment=environment | dict.fromkeys(_CERTIFICATE_VARIABLES, str(certificates())))


def give_a_home(workplace: Workplace) -> None:
    """From now on HOME lasts from one launch to the next. It is the agent's, so we never write into it."""
    home = workplace.task.state_folder / "home"
    home.mkdir(parents=True, exist_ok=True)
    workplace.grant(home=home)


def _listen(workplace: Workplace, for_the_sandbox: bool) -> tuple[socket.socket, int, str | None]:
    from harness.server.hosting import private_socket

    if for_the_sandbox and not workplace.backend.has_own_network:
        listener = workplace.services.enter_context(socket.create_server(("127.0.0.1", 0)))
        workplace.grant(relay=Relay(listener.getsockname()[1], None))
        return listener, listener.getsockname()[1], None
    listener, path = workplace.services.enter_context(private_socket())
    if for_the_sandbox:
        workplace.grant(relay=Relay(_PORT_IN_THE_SANDBOX, path))
    return listener, _PORT_IN_THE_SANDBOX, str(path)
