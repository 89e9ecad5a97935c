"""`sandbox=false`: the same keeper and time and memory caps, and no confinement."""

import shutil
from contextlib import ExitStack

from harness.paths import scratch_folder
from harness.sandbox.policy import INSIDE_PACKAGE, Backend, Launch, Policy


class Unconfined(Backend):
    name = False
    has_own_network = False

    def prepare(self, policy: Policy, cleanup: ExitStack) -> Launch:
        scratch = cleanup.enter_context(scratch_folder())
        (scratch / "tmp").mkdir()
        folder = policy.folder
        if policy.role == "controller":
            # Nothing stops it from writing beside itself, so it must not run in the record.
            folder = shutil.copytree(folder, scratch / "controller")
        return Launch(
            wrapper=[],
            descriptors=[],
            keeper_path=str(INSIDE_PACKAGE.parent),
            folder=str(folder),
            temporary=[str(scratch / "tmp")],
            api_socket=str(policy.api_socket) if policy.api_socket else None,
            home=str(policy.home) if policy.home else None,
            login=str(policy.login) if policy.login else None,
        )
