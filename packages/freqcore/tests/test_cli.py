import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from torch.testing import assert_close

import freqcore
from freqcore import _output_file, plot
from freqcore._input_file import read_grey
from freqcore.cli import TRANSFORMS, get_transform, main


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (27, 40), dtype=np.uint8)


@pytest.fixture
def image_path(tmp_path, pixels):
    Image.fromarray(pixels).convert("RGB").save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize(
    ("name", "band_count"), dict(zip(TRANSFORMS, [2, 3, 4, 3, 8, 13, 25, 13], strict=True)).items()
)
def test_every_band_is_drawn_with_its_label(name, band_count):
    figure = plot.draw_bands(torch.rand(32, 32), get_transform(name), name)
    titles = [axes.get_title() for axes in figure.axes if axes.images]
    assert len(set(titles)) == band_count + 2


def test_the_frequency_plane_shows_the_wedges_in_order():
    dominant_bands = plot.find_dominant_bands(freqcore.dfb, "dfb", (64, 64))
    assert [dominant_bands[32 + u, 32 + 20].item() for u in (-15, -5, 5, 15)] == [0, 1, 2, 3]


def test_the_command_writes_an_image(image_path, tmp_path):
    out = tmp_path / "new" / "bands.png"
    main(["bands", str(image_path), "--transform", "dwt", "--levels", "1", "--out", str(out)])
    assert np.asarray(Image.open(out)).std() > 10


def test_orientation_bit_depth_alpha_and_mode_give_equal_pixels(tmp_path, pixels):
    grey, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = 6
    grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "16_bit.png")
    Image.merge("LA", [Image.new("L", grey.size), Image.fromarray(255 - pixels)]).save(tmp_path / "alpha.png")
    grey.convert("CMYK").save(tmp_path / "cmyk.tif")
    grey.convert("P").save(tmp_path / "palette.gif")
    for path in tmp_path.iterdir():
        assert_close(read_grey(path)[0], torch.from_numpy(pixels) / 255)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "cannot read the image missing.png: No such file"),
        (["notes.txt"], "cannot read the image notes.txt"),
        (["truncated.png"], "cannot read the image truncated.png"),
        (["photo.png", "--out", "photo.png"], "would overwrite"),
        (["photo.png", "--out", "bands.xyz"], "the suffix must be one of png"),
        (["photo.png", "--out", "notes.txt/bands.png"], "cannot write --out notes.txt/bands.png"),
        (["photo.png", "--out", "."], "is not a regular file"),
        (["."], "not a regular file"),
        (["program.png"], "the format is not one of JPEG"),
        (["huge.png"], "exceeds the limit of 120 megapixels"),
        (["photo.png", "--transform", "fft", "--cutoff", *"1" * 17], "at most 16 values"),
        (["photo.png", "--transform", "fft", "--cutoff", "-1"], "cutoff must be"),
        *(
            (["photo.png", "--transform", "gaussian", "--sigma", value], "sigma must be")
            for value in ("0", "-1", "1e9")
        ),
        *((["photo.png", "--levels", value], "levels") for value in ("0", "-1", "1000000000")),
        (["photo.png", "--levels", "5"], "levels must be an integer from 1 to 4"),
        (["photo.png", "--levels", "2", "2"], "--levels takes one number"),
        (["photo.png", "--transform", "dwt", "--levels", "999"], "at most 6 scales"),
        (["photo.png", "--sigma", "2"], "--sigma does not apply"),
    ],
)
def test_invalid_input_raises_a_one_line_error(image_path, monkeypatch, arguments, message):
    monkeypatch.chdir(image_path.parent)
    original_content = image_path.read_bytes()
    image_path.with_name("notes.txt").write_text("not an image")
    image_path.with_name("truncated.png").write_bytes(original_content[:200])
    image_path.with_name("program.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    image_path.with_name("huge.png").write_bytes(b"P5 12000 12000 255\n")
    original_paths = set(image_path.parent.iterdir())
    with pytest.raises(SystemExit, match=message) as exit_info:
        main(["bands", *arguments])
    assert "\n" not in exit_info.value.code
    assert image_path.read_bytes() == original_content
    assert set(image_path.parent.iterdir()) == original_paths


def test_a_malformed_flag_prints_a_one_line_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bands", "photo.png", "--levels", "1e9"])
    assert capsys.readouterr().err == "freqcore: error: argument --levels: invalid int value: '1e9'\n"


@pytest.fixture
def run_bands(monkeypatch):
    """Return a function that runs the command with an empty figure, which is much faster to save."""
    monkeypatch.setattr(plot, "draw_bands", lambda *arguments: plot.Figure(figsize=(0.2, 0.2)))
    return lambda *arguments: main(["bands", *map(str, arguments)])


@pytest.mark.parametrize("suffix", [*_output_file.METADATA_KEYS, *_output_file.EXIF_FORMATS])
def test_only_an_output_for_the_same_image_is_replaced(run_bands, image_path, suffix):
    output_path, other_image_path = image_path.with_name(f"bands.{suffix}"), image_path.with_name("other.png")
    Image.new("L", (8, 8)).save(other_image_path)
    run_bands(image_path, "--out", output_path)
    run_bands(image_path, "--out", output_path, "--levels", 2)
    content = output_path.read_bytes()
    assert b"levels" in content
    assert image_path.parent.name.encode() not in content
    for arguments in ([other_image_path, "--out", output_path], [image_path, "--out", other_image_path]):
        with pytest.raises(SystemExit, match="pass --overwrite"):
            run_bands(*arguments)
    assert output_path.read_bytes() == content
    run_bands(other_image_path, "--out", output_path, "--overwrite")
    assert output_path.read_bytes() != content


def test_a_failed_write_keeps_the_previous_output(run_bands, image_path, monkeypatch):
    def write_partially(figure, stream, **options):
        stream.write(b"partial")
        raise OSError(28, "No space left on device")

    monkeypatch.setenv("HOME", str(image_path.parent))
    run_bands(image_path, "--out=~/bands.png")
    contents = {path.name: path.read_bytes() for path in image_path.parent.iterdir()}
    assert "bands.png" in contents
    monkeypatch.setattr(plot.Figure, "savefig", write_partially)
    with pytest.raises(SystemExit, match="No space left"):
        run_bands(image_path, "--out=~/bands.png")
    assert {path.name: path.read_bytes() for path in image_path.parent.iterdir()} == contents


def test_an_animation_is_reported(run_bands, tmp_path, pixels, capsys):
    Image.fromarray(pixels).save(tmp_path / "two.gif", save_all=True, append_images=[Image.fromarray(~pixels)])
    run_bands(tmp_path / "two.gif", "--out", tmp_path / "bands.png")
    assert "has 2 frames; only the first is drawn" in capsys.readouterr().err
    assert_close(read_grey(tmp_path / "two.gif")[0], torch.from_numpy(pixels) / 255)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_only_its_end_marker(tmp_path, pixels, progressive):
    path = tmp_path / "photo.jpg"
    Image.fromarray(pixels).save(path, quality=95, progressive=progressive)
    content, expected = path.read_bytes(), read_grey(path)
    path.write_bytes(content[:-2])
    assert_close(read_grey(path), expected)
    path.write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(OSError, match="truncated"):
        read_grey(path)


def test_a_signed_tiff_spans_the_full_range(tmp_path):
    ramp = np.array([[-32768, -16384, 0, 16384, 32767]], np.int16)
    Image.fromarray(ramp.view(np.uint16)).save(tmp_path / "signed.tif", tiffinfo={339: 2})
    assert (255 * read_grey(tmp_path / "signed.tif")[0]).round().tolist() == [[0, 64, 128, 191, 255]]


def test_an_embedded_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = profile.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    Image.new("RGB", (1, 1), "red").save(tmp_path / "green.png", icc_profile=swapped_profile)
    assert read_grey(tmp_path / "green.png")[0].item() == pytest.approx(0.587, abs=0.01)


@pytest.mark.parametrize("code_points", [b"\0\x09\0\x0d", b"\0\x01\0\x10"])  # BT.2020 primaries; PQ.
def test_an_avif_that_is_not_srgb_is_rejected(tmp_path, code_points):
    path = tmp_path / "photo.avif"
    Image.new("RGB", (8, 8), "white").save(path)
    assert read_grey(path)[0].min() > 0.99
    header, box_type, remainder = path.read_bytes().partition(b"colrnclx")
    path.write_bytes(header + box_type + code_points + remainder[4:])
    with pytest.raises(OSError, match="HDR"):
        read_grey(path)


TORCH_ONLY_PROGRAM = """
import runpy, sys
sys.modules.update(dict.fromkeys(["numpy", "scipy", "PIL", "matplotlib", "pywt", "triton"]))
import torch
before = set(sys.modules)
import freqcore
assert not [name for name in set(sys.modules) - before if name.startswith(("torch", "sympy"))]
x = torch.rand(1, 3, 16, 16, requires_grad=True)
y = freqcore.insct(freqcore.nsct(freqcore.icontourlet(freqcore.contourlet(freqcore.fft_filter(x, 4)))))
for loss in freqcore.WDIGLoss, freqcore.FDITLoss, freqcore.ContourletLoss, freqcore.FocalFrequencyLoss:
    loss()(y, x).backward(retain_graph=True)
try:
    freqcore.dwt(x, wavelet="db2")
except ImportError as error:
    print(error)
runpy.run_module("freqcore", run_name="__main__")
"""


def test_only_the_extras_need_more_than_torch(image_path):
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", TORCH_ONLY_PROGRAM, "bands", image_path], capture_output=True, text=True
    )
    assert result.stderr == "freqcore: error: drawing needs the extra freqcore[plot]\n"
    assert result.stdout == "wavelet 'db2' needs the extra freqcore[wavelets]\n"
    assert result.returncode == 1


def test_help_imports_no_torch_and_a_first_use_may_be_compiled():
    program = """
import contextlib, sys
import freqcore.cli
with contextlib.suppress(SystemExit):
    freqcore.cli.main(["bands", "--help"])
assert "torch" not in sys.modules
import torch
x = torch.rand(1, 3, 8, 8)
low = torch.compile(lambda x: freqcore.dwt(x).low, backend="eager", fullgraph=True)(x)
from freqcore import *
torch.testing.assert_close(low, dwt(x).low)
assert "WDIGLoss" in dir(freqcore) and not hasattr(freqcore, "absent")
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


def test_any_submodule_may_be_the_first_import():
    program = """
import importlib, sys
import freqcore
freqcore.losses.wdig
names = [name for name in sys.modules if name.startswith("freqcore")]
for first_name in names:
    for name in names:
        sys.modules.pop(name, None)
    importlib.import_module(first_name)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
