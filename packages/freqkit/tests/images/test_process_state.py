"""Decoding changes no process-wide state, and imports no large library."""

import subprocess
import sys
import threading
import warnings

from freqkit.images import decoding, read_image
from image_files import encode, encode_with_code_points
from runs import create_image


def test_large_libraries_are_imported_lazily():
    script = """
import sys
import freqkit.data.options, freqkit.data.sources, freqkit.data.crops, freqkit.data.workers
assert "torch" not in sys.modules
import freqkit.images, freqkit.data.loader
assert not {"datasets", "torchvision", "kornia", "lmdb", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_decoding_hides_pillows_warnings_only_in_its_own_thread(monkeypatch):
    def warn_as_pillow(text):
        warnings.warn_explicit(text, UserWarning, "Image.py", 1, module="PIL.Image")

    def convert_slowly(image, keep_alpha):
        barrier.wait(30)
        warn_as_pillow("in a decoding thread")
        barrier.wait(30)
        return image

    barrier, data = threading.Barrier(5), encode(create_image(8, 8), "PNG")
    monkeypatch.setattr(decoding, "to_rgb", convert_slowly)
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        expected_filters = list(warnings.filters)
        threads = [threading.Thread(target=read_image, args=(data,)) for _ in range(4)]
        for thread in threads:
            thread.start()
        barrier.wait(30)
        warn_as_pillow("in the host's thread")
        barrier.wait(30)
        for thread in threads:
            thread.join()
        assert warnings.filters == expected_filters
    assert [str(warning.message) for warning in records] == ["in the host's thread"]


def test_decoding_leaves_pillows_globals_unchanged(tmp_path):
    (tmp_path / "a.heic").write_bytes(encode_with_code_points(create_image(64, 64), "HEIF", 9, 13))
    (tmp_path / "a.jpg").write_bytes(encode(create_image(64, 64), "JPEG", progressive=True)[:-2])
    script = """
from PIL import Image, ImageFile, PngImagePlugin
def get_state():
    return sorted(Image.OPEN), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK
Image.init()
expected = get_state()
from freqkit.images import read_image
assert read_image("a.heic").size == read_image("a.jpg").size == (64, 64)
assert get_state() == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
