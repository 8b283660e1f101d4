"""Images as cameras, phones and drawing programs save them, and in every form that is taken."""

import io
import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pytest
from support import SCENE, TINY, Camera, assert_same_detections

import darknet_py as dk
from darknet_py import limits
from darknet_py.vision import images, pixels
from darknet_py.vision.headers import image_size
from darknet_py.vision.images import read_image

PICTURE = cv2.imread(str(SCENE))
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="{}"/></x:xmpmeta>'


@pytest.fixture(scope="module")
def detector():
    return dk.Detector(*TINY)


@pytest.fixture(autouse=True)
def nothing_announced_yet():
    pixels._announced.clear()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["jpg", "png", "webp", "tif", "avif", "xmp.jpg", "xmp.png"])
def test_header_and_pixels_turn_alike(form, orientation):
    exif, text = PIL.Image.Exif(), PIL.PngImagePlugin.PngInfo()
    exif[0x0112] = orientation
    text.add_itxt("XML:com.adobe.xmp", XMP.format(orientation))
    options = {"xmp.jpg": {"xmp": XMP.format(orientation).encode()}, "xmp.png": {"pnginfo": text}}
    scene = PIL.Image.open(SCENE).convert("RGB" if "jpg" in form else "RGBA")
    scene.save(f"a.{form}", **options.get(form, {"exif": exif}))
    scene.getexif()[0x0112] = orientation
    upright = np.asarray(PIL.ImageOps.exif_transpose(scene))[..., 2::-1]
    assert image_size(f"a.{form}") == upright.shape[1::-1]
    for channels in 3, 4:
        assert abs(read_image(f"a.{form}", channels)[..., :3] - upright.astype(int)).mean() < 8
    assert read_image(f"a.{form}", 1).shape == (*upright.shape[:2], 1)


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
@pytest.mark.parametrize(
    "name", ["a.png", "a.webp", "a.tif", "palette.png", "grey.png", "grey.tif", "a.gif"]
)
def test_a_drawing_shows_against_its_transparent_background(name, ink, paper, caplog):
    drawing = np.full((20, 30, 4), ink, np.uint8)
    drawing[..., 3] = 0
    drawing[5:10, 5:10, 3] = 255
    mode = {"palette.png": "P", "grey.png": "LA", "grey.tif": "LA"}.get(name, "RGBA")
    PIL.Image.fromarray(drawing).convert(mode).save(name, lossless=True)
    for image in read_image(name), pixels.for_network(drawing, 3):
        assert (image[7, 7] == ink).all() and (image[15, 15] == paper).all()
    assert caplog.text.count("transparent parts") == 1


def test_a_fourth_channel_of_zeros_is_no_transparency(detector):
    grab = np.dstack([PICTURE, np.zeros(PICTURE.shape[:2], np.uint8)])
    assert_same_detections(detector(grab), detector(SCENE))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_fewer_bits_in_a_16_bit_file(name, bits, caplog):
    cv2.imwrite(name, PICTURE.astype(np.uint16) << (bits - 8))
    assert np.array_equal(read_image(name), PICTURE)
    assert (f"as {bits}-bit" in caplog.text) == (bits < 16)
    cv2.imwritemulti("two.tif", [PICTURE.astype(np.uint16) << (bits - 8)] * 2)
    assert [np.array_equal(page, PICTURE) for page in images.read_pages("two.tif")] == [True] * 2


def test_floats_are_refused():
    cv2.imwrite("a.tif", PICTURE[..., 0].astype(np.float32))
    with pytest.raises(dk.DarknetError, match="a.tif: error: its pixels are float32"):
        read_image("a.tif")


@pytest.mark.parametrize("name", ["pages.tif", "pages.gif", "pages.webp", "pages.png"])
def test_every_page_is_looked_at(name, cli, detector, caplog):
    scene = PIL.Image.open(SCENE).convert("RGB")
    PIL.Image.new("RGB", scene.size).save(name, save_all=True, append_images=[scene], lossless=True)
    read_image(name)
    assert "only the first of its 2 pages" in caplog.text
    assert [len(found) > 3 for _, found in detector.stream(name)] == [False, True]
    with pytest.raises(dk.DarknetError, match="not one image"):
        detector(name)
    assert f"{name}, frame 2: " in cli("detect", *TINY, name, "--out", "out").out
    assert sorted(os.listdir("out")) == ["pages-000001.png", "pages-000002.png"]


def test_a_phones_folder(cli):
    os.mkdir("phone")
    PIL.Image.open(SCENE).save("phone/a.avif")
    Path("phone/b.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(200))
    shutil.copy(SCENE, "phone/no suffix")
    Path("phone/a.txt").write_text("0 .5 .5 .1 .1\n" * 500, "utf-16")
    shutil.copy(TINY[1], "phone")
    printed = cli("detect", *TINY, "phone", status=1)
    assert printed.out.count("found") == 2 and printed.err.count("error") == 1
    assert "b.HEIC: error: HEIC images cannot be read" in printed.err


def test_a_large_image_is_decoded_alike_and_its_damage_is_seen(monkeypatch):
    for name in "a.jpg", "a.png", "a.tif":
        cv2.imwrite(name, PICTURE)
        monkeypatch.setattr(images, "LARGE_PIXELS", 10**9)
        small = read_image(name)
        monkeypatch.setattr(images, "LARGE_PIXELS", 0)
        assert np.array_equal(read_image(name), small)
        os.truncate(name, os.path.getsize(name) // 2)
        with pytest.raises(dk.DarknetError):
            read_image(name)


def test_pil_images_bytes_and_globs(detector):
    expected, contents = detector(SCENE), SCENE.read_bytes()
    for each in (
        PIL.Image.open(SCENE),
        contents,
        bytearray(contents),
        io.BytesIO(contents).getbuffer(),
    ):
        assert_same_detections(detector(each), expected)
    os.makedirs("photos/may")
    for name in "photos/[1].png", "photos/may/b.png":
        shutil.copy(SCENE, name)
    names = [found.origin.name for _, found in detector.stream("photos/**/*")]
    assert names == ["photos/[1].png", "photos/may/b.png"]
    assert_same_detections(detector("photos/[1].png"), expected)
    with pytest.raises(dk.DarknetError, match="no image or video matches"):
        list(detector.stream("photos/*.jpg"))


def test_a_generator_may_reuse_its_buffer(detector):
    def grab():
        buffer = PICTURE.copy()
        for number in range(12):
            buffer[:] = 255 if number % 2 else PICTURE
            yield buffer

    assert [len(f) for _, f in detector.stream(grab())] == [len(detector(each)) for each in grab()]


def test_an_images_address_is_an_image(detector, cli, monkeypatch):
    with Camera(files={"/snapshot": SCENE}, login="admin:p@ss/word") as camera:
        address = f"http://admin:p@ss/word@{camera.host}/snapshot?token=hunter2"
        assert_same_detections(detector(address), detector(SCENE))
        Path("list.txt").write_text(f"{address}\n")
        printed = cli("detect", *TINY, "list.txt", "--out", "out", "--json", "r.json")
        (record,) = json.loads(Path("r.json").read_text())
        assert record["filename"] == f"http://{camera.host}/snapshot?token=***"
        assert os.listdir("out") == ["snapshot.png"] and "hunter2" not in printed.out
        with pytest.raises(dk.DarknetError, match="a.jpg: error: cannot fetch it: Unauthorized"):
            detector(f"http://{camera.host}/a.jpg")
        monkeypatch.setattr(limits, "DOWNLOADED_IMAGE_BYTES", 100)
        with pytest.raises(dk.DarknetError, match="limit of 100 bytes"):
            detector(address)
