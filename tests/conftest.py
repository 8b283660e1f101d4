import os
import shutil
from unittest import mock

import pytest
from hypothesis import settings
from support import BASE, FIXTURES

from darknet_py import extras
from darknet_py.cfg.sections.base import BY_NAME, OWN_ACTIVATIONS
from darknet_py.cli.main import main
from darknet_py.errors import log
from darknet_py.nn import devices

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Two workers share the cores. Torch takes its number of threads from this, and our engine does not.
os.environ.setdefault("MKL_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # where it has more, idle ones must not spin


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["DARKNET_PY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test starts in an empty folder, with no display and the log as a library has it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    log.handlers, log.propagate = [], True


@pytest.fixture(autouse=True)
def no_plugins_stay():
    with mock.patch.dict(BY_NAME), mock.patch.dict(OWN_ACTIVATIONS):
        yield
    extras.plugin_files.clear()


@pytest.fixture
def no_gpu(monkeypatch):
    """`auto` means the CPU, here and in any process that the test starts."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(devices, "_gpu_obstacles", list)


@pytest.fixture
def project(tmp_path_factory):
    """A copy of the small detector and its dataset, with one of the input cases laid over it."""

    def build(case=None):
        folder = tmp_path_factory.mktemp("p")
        for source in [BASE, *([FIXTURES / "inputs" / case] if case else [])]:
            shutil.copytree(source, folder, dirs_exist_ok=True)
        return folder

    return build


@pytest.fixture
def base(project):
    return project()


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status, and returns what it printed."""

    def run(*words, status=0):
        try:
            actual = main([str(word) for word in words])
        except SystemExit as stop:
            actual = stop.code
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run
