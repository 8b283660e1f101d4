"""The manual's examples run, and the package works once it is installed."""

import ast
import importlib
import inspect
import io
import pkgutil
import re
import runpy
import shlex
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import BASE, FIXTURES, ROOT, run_python, set_keys, write_video

import darknet_py as dk
from darknet_py import limits
from darknet_py.cli import parser
from darknet_py.cli.darknet import parser as darknet_parser
from darknet_py.datasets.labels import read_labels
from darknet_py.vision.boxes import to_corners

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OBJECT = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"


@pytest.fixture
def readers_files():
    """What the examples take a reader to have."""
    shutil.copytree(BASE, ".", dirs_exist_ok=True)
    for suffix in ("cfg", "weights", "names"):
        Path(f"tiny.{suffix}").rename(f"my.{suffix}")
    Path("obj.data").write_text(Path("obj.data").read_text().replace("tiny", "my"))
    set_keys("my.cfg", {0: {"max_batches": 12, "steps": "8,10"}})
    for folder in ("photos", "VOC/JPEGImages"):
        shutil.copytree("images", folder)
    shutil.copytree(ROOT / "data", "data")
    shutil.copy("data/shapes.jpg", "photo.jpg")
    write_video("clip.mp4")
    Path("VOC/Annotations").mkdir()
    for image in Path("images").glob("*.png"):
        rows = np.array(read_labels(str(image.with_suffix(".txt"))).rows)
        corners = to_corners(rows[:, 1:]) * (cv2.imread(str(image)).shape[1::-1] * 2)
        objects = [
            OBJECT.format("abc"[int(row[0])], *box) for row, box in zip(rows, corners, strict=True)
        ]
        Path(f"VOC/Annotations/{image.stem}.xml").write_text(
            f"<annotation>{''.join(objects)}</annotation>"
        )


def parsed(words):
    return (darknet_parser if darknet_parser.recognises(words) else parser).parse(words)


def pages_with_new_examples():
    """Today's pages, and each released one whose examples are no longer all on today's."""
    today = "".join(page.read_text("utf-8") for page in PAGES)
    released = sorted(FIXTURES.glob("released/*/manual/*.md"))
    blocks = {
        page: re.findall(r"```\w+\n.*?```", page.read_text("utf-8"), re.S) for page in released
    }
    return [*PAGES, *(page for page in released if any(each not in today for each in blocks[page]))]


@pytest.mark.parametrize(
    "page", pages_with_new_examples(), ids=lambda page: f"{page.parent.name}-{page.stem}"
)
def test_examples_and_links(page, readers_files, cli, monkeypatch):
    """`console` blocks need a download, a camera or GPUs, so they are only parsed."""
    text, variables = page.read_text("utf-8"), {}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", text, re.S):
        if language == "python":
            exec(code, variables)
        for line in re.findall(r"^darknet-py (.*)", code, re.M):
            command, _, stdin = line.partition(" < ")
            monkeypatch.setattr("sys.stdin", io.StringIO(stdin and Path(stdin).read_text()))
            words = shlex.split(command, comments=True)
            assert cli(*words).out if language == "sh" else parsed(words).run
    for link in re.findall(r"\]\(([^)#]+)[^)]*\)", text):
        assert (page.parent / link).exists()
    for link, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", text) if page in PAGES else ():
        headings = re.findall(r"^#+ (.*)", (page.parent / (link or page)).read_text("utf-8"), re.M)
        assert anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


def test_the_cfg_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/write_cfg_reference.py"))
    assert script["reference"]() == (ROOT / "docs/cfg.md").read_text("utf-8")


def test_the_stated_limits_are_the_real_ones():
    page = (ROOT / "docs/detecting.md").read_text("utf-8")
    for limit in limits.LAYERS, limits.PARAMETERS, limits.MAP_VALUES, limits.IMAGE_PIXELS:
        assert f"| {limit:,} |" in page
    assert (
        f"| {limits.CFG_BYTES / 1e6:g} MB |" in page
        and f"| {limits.LIST_BYTES / 1e9:g} GB |" in page
    )


def test_a_wheel_holds_all_that_it_needs():
    unneeded = shutil.ignore_patterns(".*", "tests", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, "source", ignore=unneeded)
    Path("source/weights/yolov3.weights").touch()  # a user's download must stay out
    built = run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "source")
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("site")
    modules = {path.relative_to(ROOT) for path in (ROOT / "darknet_py").rglob("*.py")}
    assert all(Path("site", path).exists() for path in [*modules, "darknet_py/py.typed"])
    assert not list(Path("site").rglob("yolov3.weights"))
    script = "import darknet_py as dk; assert 'site' in dk.__file__ and not dk.check('yolov4');"
    script += (
        "print(*dk.Detector('shapes', engine='torch')('darknet_py/bundled/data/shapes.jpg').names)"
    )
    assert "star" in run_python("-c", script, cwd="site").stdout


def test_every_public_name_has_a_docstring():
    """A method may inherit its own. Those in `dk` have an example too."""
    assert all(">>>" in getattr(dk, name).__doc__ for name in dk.__all__)
    missing = []
    for found in pkgutil.walk_packages(dk.__path__, "darknet_py."):
        module = importlib.import_module(found.name)
        for node in ast.parse(inspect.getsource(module)).body:
            if not isinstance(node, ast.ClassDef | ast.FunctionDef) or node.name.startswith("_"):
                continue
            missing += [] if ast.get_docstring(node) else [node.name]
            methods = node.body if isinstance(node, ast.ClassDef) else []
            for name in (each.name for each in methods if isinstance(each, ast.FunctionDef)):
                owners = getattr(module, node.name).__mro__
                overrides = any(name in vars(owner) for owner in owners[1:])
                if not (name.startswith("_") or overrides or vars(owners[0])[name].__doc__):
                    missing.append(f"{node.name}.{name}")
    assert not missing
