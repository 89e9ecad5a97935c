import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import KEY, ROOT, Lab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_user_folders(tmp_path_factory):
    """No test reads or writes the key, the cache or the proxy settings of whoever runs it."""
    home = tmp_path_factory.mktemp("user")
    os.environ.update(XDG_CONFIG_HOME=str(home / "config"), XDG_CACHE_HOME=str(home / "cache"), PLAYFIELD_KEY=KEY)
    os.environ["no_proxy"] = "127.0.0.1"


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    def find(name):
        path = Path(os.environ.get("PLAYFIELD_TEST_DATA", ROOT.parent / "shared" / "data"), name)
        if not path.exists():
            pytest.skip(f"no public data at {path}; set PLAYFIELD_TEST_DATA")
        return path

    return find
