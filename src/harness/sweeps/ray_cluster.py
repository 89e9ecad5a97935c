"""Starts Ray so that it keeps to this machine, or joins a cluster that is running."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf

from harness.errors import PlayfieldError
from harness.paths import scratch_folder

_LONGEST_ROOT = 10  # Ray puts its sockets some 65 bytes deep, and a socket's whole path must fit in 107.
_STORE_BYTES = 75 << 20  # Jobs exchange nothing through it.


def is_ray(launcher: DictConfig) -> bool:
    return bool(launcher._target_.endswith(".RayLauncher"))


@contextmanager
def ray_cluster(launcher: DictConfig) -> Iterator[dict[str, str]]:
    """Yield the environment variables that jobs must put back. The launcher finds Ray running, and uses it."""
    given: Any = OmegaConf.to_container(launcher.ray.init, resolve=True)
    options = {name: value for name, value in given.items() if value is not None}
    variables, for_jobs = {"RAY_USAGE_STATS_ENABLED": "0"}, {}
    with ExitStack() as cleanup:
        if options.setdefault("address", os.environ.get("RAY_ADDRESS") or "local") == "local":
            scratch = cleanup.enter_context(scratch_folder(longest_root=_LONGEST_ROOT))
            # Without this file in its home, Ray asks the clouds' metadata addresses, even with statistics off.
            (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
            for_jobs = {"HOME": str(Path.home())}
            variables |= {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}
            # On Linux too: else Ray replaces 127.0.0.1 with the address that leads out, and listens there.
            variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            usual = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "_temp_dir": str(scratch)}
            options = usual | {"object_store_memory": _STORE_BYTES} | options
        cleanup.enter_context(env_override(variables))
        cleanup.enter_context(redirect_stdout(sys.stderr))  # Ray prints what its workers say.
        import ray  # It reads those variables as it is imported.

        cleanup.callback(ray.shutdown)
        try:
            ray.init(**options)
        except Exception as error:
            raise PlayfieldError(f"Ray did not start: {error}") from error
        yield for_jobs
