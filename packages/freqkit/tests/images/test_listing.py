"""Which files count as images, and their order."""

import pytest

from block_image import RGB_IMAGE
from freqkit.errors import UserError
from freqkit.filesystem import list_files_by_suffix
from freqkit.images import list_images
from image_files import encode


def test_list_images_returns_only_visible_images_in_order(tmp_path):
    images = ["a/z.PNG", "a b/é.jpeg", "b.Jpg", "c/d/no_suffix", "linked/x.webp"]
    excluded_names = [
        ".is_transparent.jpg",
        "a/._z.PNG",
        ".ipynb_checkpoints/b.jpg",
        "__MACOSX/b.jpg",
        "@eaDir/b.jpg",
        "b.txt",
    ]
    root = tmp_path / ".data"
    root.mkdir()
    (tmp_path / "elsewhere").mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    for name in images + excluded_names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(RGB_IMAGE, "PNG"))
    (root / "LICENSE").write_text("text")
    (root / "directory.jpg").mkdir()
    for link, target in {"a/up": root, "c/above": tmp_path, "linked/back": root, "self": root / "self"}.items():
        (root / link).symlink_to(target)
    assert list_images(root) == [root / name for name in images]
    with pytest.raises(UserError, match="nowhere: no such file"):
        list_images(root / "nowhere")


def test_listing_by_suffix_ignores_case_and_skips_files_without_a_suffix(tmp_path):
    for name in "b.TXT", "a.txt", "c.png", "txt":
        (tmp_path / name).touch()
    assert list_files_by_suffix(tmp_path, (".txt",)) == [tmp_path / "a.txt", tmp_path / "b.TXT"]
