"""What a deployed site keeps in its folder: who it is, whom it dials, and what is approved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from multibrain_client.answering.site import Site
from multibrain_client.daemon.approvals import Approvals
from multibrain_client.disclosure.secret import Secret
from multibrain_client.reading.folder import OUTPUT_FOLDER
from multibrain_client.reading.frozen import STATE
from multibrain_core.errors import InputError
from multibrain_core.system.stored import Stored


class Identity(Stored):
    """The name under which a site has joined."""

    name: str


@dataclass(frozen=True)
class SiteFolder:
    """A deployed site's folder, with its secret, route, approvals and output."""

    folder: Path

    @classmethod
    def open(cls, folder: Path) -> Self:
        home = cls(folder)
        if not home.named:
            raise InputError(f"{folder.resolve()} has joined nothing; run `multibrain site join`.")
        return home

    def settle(self, name: str) -> None:
        Identity(name=name).save(self._identity)
        self.state.chmod(0o700)

    def site(self, study: str) -> Site:
        return Site.in_folder(self.folder, self.name, self.state, self.output(study))

    def output(self, study: str) -> Path:
        return self.folder / OUTPUT_FOLDER / study

    @property
    def named(self) -> bool:
        return self._identity.exists()

    @property
    def name(self) -> str:
        return Identity.load(self._identity).name

    @property
    def state(self) -> Path:
        return self.folder / STATE

    @property
    def secret(self) -> Secret:
        return Secret.kept_in(self.state / "secret")

    @property
    def approvals(self) -> Approvals:
        return Approvals(self.state)

    @property
    def route(self) -> Path:
        return self.state / "coordinator.json"

    @property
    def lock(self) -> Path:
        return self.state / "lock"

    @property
    def _identity(self) -> Path:
        return self.state / "identity.json"
