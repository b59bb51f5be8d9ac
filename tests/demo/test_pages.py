"""Drives each playground in Chromium, on its bundled model."""

import re
import shlex
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demo_server import CHROMIUM, launch_browser, serve_demo
from freqkit.demo import FLOWERS

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
TIMEOUT_MILLISECONDS = 180_000
UPLOAD_NAME = "my $flower.png"
# For each package: a tab with an upload, one of its sliders, a value, and the resulting arguments.
PAGES = {
    "freqkit": ("Scales", "Finest octave", 3, "--gains 1 1 1 1 3"),
    "freq_styletransfer": ("Stylize", "Strength", 0.5, "--alpha 0.5"),
    "freq_translation": ("Translate", "Seed", 7, "--seed 7"),
    "freqencoder": ("Generate", "Seed", 7, "--seed 7"),
    "freq_inversion": ("Edit", "Amount", 2, "--amount 2"),
    "cwdiffusion": ("Edit", "Strength", 0.9, "--strength 0.9"),
}
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


class Playground:
    """The open tab of a page."""

    def __init__(self, page):
        self.page, self.script = page, page.locator(".script textarea:visible")

    def open_tab(self, title):
        self.page.get_by_role("tab", name=title).click()
        self.tab = self.page.get_by_role("tabpanel").filter(visible=True)
        expect(self.script).to_have_value(re.compile("--out out"))

    def upload_file(self, path):
        self.tab.get_by_role("button", name="Remove Image").first.click()
        expect(self.tab.get_by_role("alert")).to_contain_text("upload an image")
        self.tab.locator("input[type=file]").first.set_input_files(path)

    def wait_for_script(self, text):
        expect(self.script).to_have_value(re.compile(re.escape(text)))

    def download_result(self):
        return read_pixels(self._download(self.tab.locator(".primary a[download]")).path())

    def run_script(self, package, directory):
        """Download the input files into `directory`, run the displayed commands there, and return their first image."""
        for link in self.tab.locator(".inputs a[download]").all():
            download = self._download(link)
            download.save_as(directory / download.suggested_filename)
        main = import_module("freqkit.cli.program" if package == "freqkit" else f"{package}.cli").main
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.chdir(directory)
            for line in self.script.input_value().splitlines():
                main(shlex.split(line)[1:])
        return read_pixels(min((directory / "out").glob("*.png")))

    def _download(self, link):
        with self.page.expect_download() as download:
            link.click()
        return download.value


def read_pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_playground(browser, tmp_path):
    """Return a context manager for a package's page, which must request nothing from another host."""

    @contextmanager
    def open_page(package):
        with serve_demo(package, directory=tmp_path) as (_, url), browser.new_page() as page:
            requested_urls = []
            page.set_default_timeout(TIMEOUT_MILLISECONDS)
            page.on("request", lambda request: requested_urls.append(request.url))
            page.goto(url)
            yield Playground(page)
            assert [x for x in requested_urls if not x.startswith((url, "blob:", "data:"))] == []

    return open_page


@pytest.mark.parametrize("package", PAGES)
def test_page_shows_the_result_of_its_command_and_survives_a_bad_file(package, open_playground, tmp_path):
    title, label, value, expected_arguments = PAGES[package]
    Image.open(FLOWERS[2]).crop((0, 20, 160, 140)).save(upload := tmp_path / UPLOAD_NAME)
    (bad_file := tmp_path / "bad.png").write_bytes(upload.read_bytes()[:2000])
    with open_playground(package) as playground:
        playground.open_tab(title)
        playground.upload_file(upload)
        playground.wait_for_script("flower.png")
        initial_result = playground.download_result()

        number_input = playground.tab.get_by_label(f"number input for {label}")
        number_input.fill("1000")
        expect(playground.tab.get_by_role("alert")).to_contain_text(f"{label}: enter a number from")
        number_input.fill(str(value))
        playground.wait_for_script(expected_arguments)
        result = playground.download_result()
        assert result.shape == initial_result.shape and not np.array_equal(result, initial_result)
        np.testing.assert_array_equal(result, playground.run_script(package, tmp_path / "user"))

        playground.upload_file(bad_file)
        expect(playground.tab.get_by_role("alert")).to_contain_text("bad.png: truncated or damaged image")
        playground.upload_file(upload)
        playground.wait_for_script("flower.png")
        np.testing.assert_array_equal(playground.download_result(), result)

        for other_title in set(playground.page.get_by_role("tab").all_inner_texts()) - {title}:
            playground.open_tab(other_title)
            assert playground.download_result().std() > 10


def test_only_the_painted_part_is_redrawn(open_playground, tmp_path):
    with open_playground("cwdiffusion") as playground:
        playground.open_tab("Inpaint")
        canvas = playground.tab.locator("canvas").first
        # The canvas zooms to fit its image, once it has loaded that.
        expect(playground.tab.get_by_text(re.compile(r"^\s*1[1-9]\d%\s*$"))).to_be_visible()
        canvas.hover()
        box, mouse = canvas.bounding_box(), playground.page.mouse
        mouse.down()
        mouse.move(box["x"] + box["width"] / 2 + 40, box["y"] + box["height"] / 2, steps=4)
        mouse.up()
        playground.tab.get_by_role("button", name="Apply the mask").click()
        playground.wait_for_script("--mask mask.png")
        result = playground.download_result()
        np.testing.assert_array_equal(result, playground.run_script("cwdiffusion", tmp_path / "user"))
    is_changed, is_painted = (result != read_pixels(FLOWERS[0])).any(2), read_pixels(tmp_path / "user/mask.png").any(2)
    assert 0.005 < is_painted.mean() < 0.3 and is_painted[70:100, 80:100].any()
    assert is_changed[is_painted].mean() > 0.5 and not is_changed[~is_painted].any()


def test_styles_blend_and_a_huge_upload_gets_a_message(open_playground, tmp_path):
    with (huge_file := Path(tmp_path, "huge.png")).open("wb") as stream:
        stream.truncate(51 * 2**20)
    with open_playground("freq_styletransfer") as playground:
        playground.open_tab("Stylize")
        playground.tab.get_by_role("button", name="Second style").first.click()
        expect(playground.tab.locator(".gallery-item")).to_have_count(9)
        playground.tab.locator(".gallery-item").last.click()
        playground.wait_for_script("starry_night.jpg ecce_agnus_dei.jpg --weights 0.5 0.5")
        playground.upload_file(huge_file)
        expect(playground.page.get_by_test_id("toast-body")).to_contain_text("50")
        playground.tab.locator(".gallery-item").nth(2).click()
        playground.wait_for_script("stylize sunflower.jpg")
