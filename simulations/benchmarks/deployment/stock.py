"""Flower as it comes, on this machine: a SuperLink and SuperNodes, with TLS and node keys."""

import json
import os
import sysconfig
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from multibrain_core.errors import MultibrainError
from multibrain_core.system.files import write_private
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_simulations.deployment.loopback import HOST, Processes, answers, free_port

LINK = "local"


class StockFlower(Processes):
    """A stock SuperLink and its SuperNodes, as processes on loopback."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._keys = CoordinatorFolder.create(folder / "keys", HOST, free_port())
        self.endpoint = self._keys.endpoint
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.environment |= {"FLWR_HOME": str(folder / "flwr"), "PATH": path, "no_proxy": HOST}
        settings = {"address": self.endpoint.address, "root-certificates": self._keys.certificate}
        table = "\n".join([f"[superlink.{LINK}]", *_pairs(settings)])
        write_private(folder / "flwr" / "config.toml", table.encode())

    def start_link(self) -> None:
        certificate = self._keys.certificate
        self.start(
            "superlink",
            *("flower-superlink", "--host", HOST, "--port", self.endpoint.port),
            *("--ssl-ca-certfile", certificate, "--ssl-certfile", certificate),
            *("--ssl-keyfile", self._keys.key, "--enable-supernode-auth"),
        )
        self.until(lambda: answers(self.endpoint))

    def register(self, name: str, key: ec.EllipticCurvePublicKey) -> None:
        path = self.folder / f"{name}.pub"
        path.write_bytes(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
        self._flwr("supernode", "register", path, LINK, "--name", name)

    def start_node(self, name: str, config: dict[str, object]) -> None:
        key, path = ec.generate_private_key(ec.SECP384R1()), self.folder / f"{name}.key"
        write_private(path, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        self.register(name, key.public_key())
        self.start(
            f"site {name}",
            *("flower-supernode", "--superlink", self.endpoint.address),
            *("--root-certificates", self._keys.certificate, "--auth-supernode-private-key", path),
            *("--host", HOST, "--port", free_port(), "--node-config", " ".join(_pairs(config))),
        )

    def run(self, app: Path, config: dict[str, object]) -> str:
        """Run an app to its end, and return what it logged."""
        self._flwr("run", app, LINK, "--stream", "--run-config", " ".join(_pairs(config)))
        return self.log("flwr")

    def _flwr(self, *arguments: object) -> None:
        self.start("flwr", "flwr", *arguments)
        if self.finish("flwr"):
            raise MultibrainError(f"flwr {arguments[0]} failed:\n{self.log('flwr')[-2000:]}")


def write_app(folder: Path, module: str, config: dict[str, object]) -> Path:
    """A Flower app of a module's `server` and `client`."""
    lines = [
        *("[project]", 'name = "trial"', 'version = "1.0.0"'),
        *("[tool.flwr.app]", 'publisher = "multibrain"'),
        "[tool.flwr.app.components]",
        *_pairs({"serverapp": f"{module}:server", "clientapp": f"{module}:client"}),
        *("[tool.flwr.app.config]", *_pairs(config)),
    ]
    write_private(folder / "pyproject.toml", "\n".join(lines).encode())
    return folder


def _pairs(settings: dict[str, object]) -> list[str]:
    return [f"{key}={json.dumps(value, default=str)}" for key, value in settings.items()]
