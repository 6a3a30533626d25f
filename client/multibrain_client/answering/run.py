"""One run of a study at a site: each update moves its state on, from one stage to the next."""

import shutil
from pathlib import Path

from multibrain_client.analyses import at_a_site
from multibrain_client.answering.release import Outlet
from multibrain_client.data.records import Records
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.secret import Secret
from multibrain_client.preparation.planned import PlannedState, in_layout
from multibrain_client.preparation.scaled import ScaledState
from multibrain_client.voxels.projection import RunningSums
from multibrain_core.privacy.refusal import Refusal, RefusedError, require
from multibrain_core.protocol.messages import (
    AnalysisStep,
    Closing,
    NextBlock,
    Planned,
    Scaled,
    Update,
)
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_core.study.schema import Study
from multibrain_core.system.files import files_in
from multibrain_core.system.output import unlisted
from multibrain_core.system.output.manifest import Destination


class Run:
    """A study's state at a site, and the outlet through which anything of it leaves."""

    def __init__(
        self, study: Study, records: Records, secret: Secret, salt: str, ledger: Ledger
    ) -> None:
        self.study, self._secret = study, secret
        self.members = ContributingSet.of(study, records)
        self.outlet = Outlet(self.members, secret, salt, ledger)
        self.state: PlannedState | ScaledState | None = None
        self.running_sums = RunningSums()

    def apply(self, update: Update, output: Path) -> None:
        """Take an update. What the steps write is staged, and published when the study closes."""
        stage = output / ".partial"
        if self.state is None:
            shutil.rmtree(stage, ignore_errors=True)
        self.outlet.guard.follow(update)
        match update, self.state:
            case Planned(plan=plan), None | PlannedState(is_draft=True):
                if self.state is None:
                    self.members = in_layout(self.members, plan.layout)
                self.state = PlannedState.of(self.members, plan, self._secret)
                self.outlet.follow(self.state)
            case Scaled(space=space), PlannedState() | ScaledState() as before:
                self.outlet.gate.check_space()
                self.state = ScaledState.after(before, space, self._secret, self.running_sums)
            case NextBlock(), ScaledState(stream=stream) if stream:
                stream.apply(update.basis_block, update.for_combat)
                self.running_sums = stream.running_sums
            case AnalysisStep(step=step), ScaledState() as state:
                own = isinstance(step, ANALYSES[name := self.study.analysis].steps)
                require(own, Refusal.OUTSIDE, "a step of another analysis")
                at_a_site(name).take(step, state, stage)
            case Closing(), _:
                if files := files_in(stage):
                    Destination(output, "site", unlisted.site_files, attended=False).publish(files)
                    shutil.rmtree(stage)
            case _:
                raise RefusedError(Refusal.OUTSIDE, f"the update {update.kind!r} is out of turn")
