"""The coordinator's private folder. Its commands and its service meet only through these files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from multibrain_core.errors import InputError, StorageError
from multibrain_core.protocol.enrolment import Endpoint
from multibrain_core.study.schema import Study
from multibrain_core.system.files import probe, write_private, writing
from multibrain_core.system.locks import in_use
from multibrain_core.system.stored import Stored
from multibrain_server.service.state.certificate import ip_address, make_certificate
from multibrain_server.service.state.jobs import Job, Jobs
from multibrain_server.service.state.members import Members

HOST_NAME = re.compile(r"([a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63}", re.IGNORECASE | re.ASCII)


class Presence(Stored):
    """The sites that are connected now, as the service last recorded them."""

    connected: tuple[str, ...] = ()


class OwnSite(Stored):
    """The site, if any, whose data the coordinator's institution holds."""

    name: str | None = None


@dataclass(frozen=True)
class CoordinatorFolder:
    """The coordinator's state on disk: its certificate, sites and studies."""

    folder: Path

    @classmethod
    def create(cls, folder: Path, host: str, port: int) -> Self:
        if not (ip_address(host) or HOST_NAME.fullmatch(host)):
            raise InputError(f"{host!r} is no host name or IP address; give one, without a port.")
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; give a new folder with --state.")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        home = cls(folder)
        certificate, key = make_certificate(host)
        write_private(home.key, key)
        write_private(home.certificate, certificate)
        Presence().save(home.presence)
        Endpoint(host=host, port=port, certificate=certificate.decode()).save(home._endpoint)
        return home

    @classmethod
    def open(cls, folder: Path) -> Self:
        home = cls(folder)
        if not home._endpoint.exists():
            raise InputError(f"{folder} holds no coordinator; run `multibrain coordinator init`.")
        return home

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint.load(self._endpoint)

    @property
    def own_site(self) -> str | None:
        return OwnSite.load(self._own_site).name if self._own_site.exists() else None

    def declare(self, own_site: str | None) -> None:
        """Say which site's data the coordinator holds. That holds for every later study."""
        OwnSite(name=own_site).save(self._own_site)

    def job(self, study: Study, sites: list[str], deadline: float) -> Job:
        """A study for these sites, or all, that names the coordinator's own if it is among them."""
        chosen = self.members.chosen(sites)
        if (own := self.own_site) is not None:
            if own not in self.members.all():
                raise InputError(
                    f"The coordinator's own site {own!r} has not been invited; invite it, or "
                    "correct its name with `multibrain coordinator own-site`."
                )
            if study.coordinator not in (None, own):
                raise InputError(
                    f"'coordinator' in the study is {study.coordinator!r}, but the coordinator's "
                    f"own site is {own!r}; take the key out."
                )
            study = study.replace(coordinator=own if own in chosen else None)
        return Job(study=study, sites=chosen, deadline=deadline)

    @property
    def members(self) -> Members:
        return Members(self.folder / "sites")

    @property
    def jobs(self) -> Jobs:
        return Jobs(self.folder / "studies")

    @property
    def serving(self) -> bool:
        return in_use(self.lock)

    @property
    def disk_fault(self) -> StorageError | None:
        """Why nothing can be written here now. The service has no way to say so itself."""
        try:
            with writing(self.folder):
                probe(self.folder)
        except StorageError as error:
            return error
        return None

    @property
    def connected(self) -> tuple[str, ...]:
        return Presence.load(self.presence).connected if self.serving else ()

    @property
    def certificate(self) -> Path:
        return self.folder / "certificate.pem"

    @property
    def key(self) -> Path:
        return self.folder / "key.pem"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def presence(self) -> Path:
        return self.folder / "presence.json"

    @property
    def _own_site(self) -> Path:
        return self.folder / "own-site.json"

    @property
    def _endpoint(self) -> Path:
        return self.folder / "coordinator.json"
