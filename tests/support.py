"""Paths and small builders that the tests share."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
BASE = FIXTURES / "inputs/base"
# Other people's cfgs, models and datasets, which this repository does not hold.
EXTERNAL = Path(os.environ.get("DARKNET_PY_TEST_DATA", ROOT.parent / "shared"))

needs_external = pytest.mark.skipif(
    not (EXTERNAL / "models").is_dir(), reason="needs third-party files: set DARKNET_PY_TEST_DATA"
)
needs_darknet = pytest.mark.skipif(not shutil.which("darknet"), reason="needs the darknet program")


def cases(folder, pattern="*.cfg"):
    return pytest.mark.parametrize("path", sorted(folder.glob(pattern)), ids=lambda path: path.stem)


def assert_close(actual, expected, tolerance):
    actual = actual.detach().numpy() if hasattr(actual, "detach") else np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same_detections(found, expected, tolerance=1e-4):
    assert found.class_id.tolist() == expected.class_id.tolist()
    assert_close(found.confidence, expected.confidence, tolerance)
    assert_close(found.relative, expected.relative, tolerance)


def rewrite(path, old, new, count=1):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, count))
