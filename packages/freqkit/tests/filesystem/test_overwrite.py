"""The output paths that `OutputGuard` refuses."""

import os

import pytest

from freqkit.errors import UserError


def test_file_created_after_reservation_is_not_overwritten(reserve_path, tmp_path):
    guard = reserve_path(path := tmp_path / "table.tex")
    path.write_text("user data")
    with pytest.raises(UserError, match="has no mark"):
        guard.write_text(path, "table")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["user data"]


def test_unusable_paths_are_refused(reserve_path, tmp_path):
    (tmp_path / "directory.png").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "link.png").symlink_to("absent")
    with pytest.raises(UserError, match="existing directory"):
        reserve_path(tmp_path / "directory.png", overwrite=True)
    with pytest.raises(UserError, match="not a directory"):
        reserve_path(tmp_path / "file/out/image.png")
    with pytest.raises(UserError, match="has no mark"):
        reserve_path(tmp_path / "link.png")
    with pytest.raises(OSError, match="too long"):
        reserve_path(tmp_path / f"{'x' * 300}.png")


def test_an_input_pipe_is_not_read_for_its_digest(reserve_path, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    path, inputs = tmp_path / "table.tex", {"image": tmp_path / "pipe"}
    reserve_path(path, inputs=inputs).write_text(path, "table")
    with pytest.raises(UserError, match="other inputs"):
        reserve_path(path, inputs=inputs)


@pytest.mark.parametrize("name", ["x.heic", "x.HEIF", "x.ppm", "x.jfif"])
def test_read_only_image_format_is_refused_at_reservation(reserve_path, tmp_path, name):
    with pytest.raises(UserError, match=rf"cannot write .*{name}: the suffix .* one of \.png"):
        reserve_path(tmp_path / name, overwrite=True)
