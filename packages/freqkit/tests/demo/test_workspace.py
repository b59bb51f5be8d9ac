"""How a page's uploads reach its commands. The browser tests are in tests/demo."""

import shlex
from pathlib import Path

import pytest
from PIL import Image

from freqkit.demo import ImageInput, Program, Tab, create_arguments, workspace
from freqkit.errors import UserError
from freqkit.images import read_image, save_image

TAB = Tab(
    "Copy",
    {"first": ImageInput("First", ()), "second": ImageInput("Second", (), optional=True)},
    lambda first, second: [create_arguments("copy", first, second=second)],
)


def copy_image(arguments):
    if (image := read_image(arguments[1])).height == 1:
        raise UserError(f"{arguments[1]} is too small")
    save_image(image, Path(arguments[arguments.index("--out") + 1], "copy.png"))


@pytest.fixture
def run_tab(tmp_path):
    """Return a function that runs `TAB` on a new upload for each name."""
    workspaces = workspace.Workspaces(tmp_path / "root", Program("tool", copy_image, ["--model", "/a/b"], ["--m"]))

    def upload_and_run(*names, size=(8, 6), **save_options):
        paths = [tmp_path / str(index) / name for index, name in enumerate(names)]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
            Image.new("RGB", size, "red").save(path, **save_options)
        return workspaces.run_tab(TAB, dict(zip(TAB.controls, [*paths, None, None], strict=False)))

    return upload_and_run


@pytest.mark.parametrize(
    ("names", "expected_names"),
    [
        (["a b;$(c).png"], ["a b;$(c).png"]),
        (["--out.png"], ["out.png"]),
        (["cat.png", "CAT.jpg"], ["cat.png", "CAT-2.jpg"]),
        (["mask.png"], ["mask-2.png"]),
    ],
)
def test_each_upload_has_a_unique_name_that_stays_one_argument(run_tab, names, expected_names):
    result = run_tab(*names)
    assert [path.name for path in result.inputs] == expected_names
    words = [word for word in shlex.split(result.script) if word != "--second"]
    assert words == ["tool", "copy", *expected_names, "--out", "out", "--m"]


@pytest.mark.parametrize(("size", "expected_size"), [((1024, 512), (1024, 512)), ((4096, 2048), (1024, 512))])
def test_a_large_upload_is_reduced_under_another_name(run_tab, size, expected_size):
    result = run_tab("photo.jpg", size=size)
    assert read_image(result.images[0]).size == expected_size
    assert result.inputs[0].name == ("photo.jpg" if size == expected_size else "photo_reduced.png")


def test_an_animation_is_reduced_to_its_first_frame(run_tab):
    result = run_tab("clip.gif", save_all=True, append_images=[Image.new("RGB", (8, 6), "blue")])
    assert result.inputs[0].name == "clip_reduced.png"


def test_an_error_names_no_path_of_the_server(run_tab):
    with pytest.raises(UserError, match=r"^a\.png is too small$"):
        run_tab("a.png", size=(1, 1))
    with pytest.raises(UserError, match=r"^First: upload an image"):
        run_tab()


def test_only_the_most_recent_workspaces_are_kept(run_tab, tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "MAX_WORKSPACE_COUNT", 2)
    for name in ("a.png", "b.png", "a.png", "c.png"):
        run_tab(name)
    assert sorted(path.name for path in tmp_path.glob("root/*/*.png")) == ["a.png", "c.png"]
