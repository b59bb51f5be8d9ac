import base64
import csv
import math
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from freqkit.errors import UserError
from freqkit.evaluation.evaluator import Evaluation
from freqkit.evaluation.metrics.registry import find_metric
from freqkit.evaluation.report import Curve, Variant, write_report
from freqkit.evaluation.result import Result, Score

SPECIAL_CHARACTERS = '=<script src="x.js"></script> $\\nonesuch$ 50% a_b & 画\x07'
IMAGE = Image.new("RGB", (8, 8))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def get_plot_texts(self, heading):
        """Return the text elements of the plot under `heading`."""
        (url,) = (attributes["src"] for _, attributes in self.tags if attributes.get("alt") == heading)
        svg = ElementTree.fromstring(base64.b64decode(url.partition(",")[2]))
        return [element.text for element in svg.findall(".//{*}text")]


def create_result(scale=1.0, **protocol):
    values = (scale * np.linspace(0.1, 0.3, 30)).tolist()
    scores = {name: Score(find_metric(name), float(np.mean(values)), None, values) for name in ("ssim", "mse")}
    return Result(scores, {"samples": 30, **protocol}, ["Few samples."], [scale] * 7, list(range(30)))


def create_variant(name, scale, loss):
    log = [{"step": step, loss: 100 / step, "seconds": step, "note": "text", "gap": None} for step in range(1, 500)]
    curves = {"As alpha varies": Curve("Style loss", "SSIM", [(1, scale, "$1$"), (2, 2 * scale, "0.5")])}
    logs = [[*log, {"step": 499, "eval/ssim": scale}]] * 2
    return Variant(name, [create_result(scale, loss=loss)] * 2, logs, [IMAGE], curves)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    report_directory = tmp_path_factory.mktemp("report")
    variants = [create_variant("_plain", 1, "content"), create_variant(SPECIAL_CHARACTERS, 1.648, "wdig $x$")]
    write_report(
        report_directory, SPECIAL_CHARACTERS, variants, {"Content": [("<b>caf\udce9.png", IMAGE)]}, ["<i>A note."]
    )
    return report_directory


def test_the_page_is_self_contained(report_directory):
    page = Page(report_directory / "report.html")
    urls = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert len(urls) == 10  # the icon, 4 plots, 3 images, 2 files
    assert all(url.startswith("data:") for url in urls)
    assert "url(" not in page.text


def test_names_are_escaped(report_directory):
    page = Page(report_directory / "report.html")
    assert not {"script", "b", "i"} & {tag for tag, _ in page.tags}
    assert all(text in page.text for text in (SPECIAL_CHARACTERS, "<b>caf", "<i>A note."))
    assert {"_plain", SPECIAL_CHARACTERS.replace("\x07", " "), "$1$"} <= set(page.get_plot_texts("Trade-off"))
    latex = (report_directory / "table.tex").read_text(encoding="utf-8")
    assert r"\$\textbackslash{}nonesuch\$ 50\% a\_b \& 画}" in latex


def test_the_page_shows_changes_protocol_and_curves(report_directory):
    page = Page(report_directory / "report.html")
    assert all(text in page.text for text in ("✓ +64.8%", "✗ +64.8%", "Few samples.", "content (_plain)"))
    assert {"content", "wdig $x$"} <= set(page.get_plot_texts("Training losses"))
    assert not {"seconds", "note", "gap", "ssim"} & set(page.get_plot_texts("Training losses"))
    assert "ssim" in page.get_plot_texts("Evaluation during training")
    assert "under 4" in page.get_plot_texts("Error by frequency band")
    *table_lines, mark_line = (report_directory / "table.tex").read_text(encoding="utf-8").splitlines()
    assert " ".join(" ".join(table_lines).split()) in page.text and mark_line.startswith("%")


def test_the_page_states_how_fid_was_measured_and_warns_of_small_counts(tmp_path, create_tiny_extractor, create_images):
    evaluation = Evaluation(["fid"], create_tiny_extractor())
    evaluation.add(range(6), create_images(6))
    evaluation.add_real(range(9), create_images(9, seed=1))
    result = evaluation.result(split="held out", resize="none at all")
    text = Page(write_report(tmp_path, "Title", [Variant("a", [result])])).text
    for name, value in [("samples", 6), ("real images", 9), ("split", "held out"), ("resize", "none at all")]:
        assert re.search(rf"{name} ?{value}", text), name
    assert re.search("extractor ?test_resnet", text) and "6 samples and 9 real images are few" in text


def test_the_csv_holds_numbers_and_no_formula(report_directory):
    with (report_directory / "table.csv").open(encoding="utf-8") as file:
        baseline, _, other, _ = csv.DictReader(file)
    assert (baseline["metric"], baseline["seeds"], baseline["value"], baseline["change"]) == ("SSIM", "2", "0.2", "")
    assert float(baseline["low"]) < 0.2 < float(baseline["high"])
    assert (other["variant"], other["change"]) == ("'" + SPECIAL_CHARACTERS, "0.648")


def test_scores_alone_make_a_report_even_if_infinite(tmp_path):
    scores = {"psnr": Score(find_metric("psnr"), math.inf, None, [math.inf]), "mse": Score(find_metric("mse"), 1e-7)}
    variants = [Variant(name, [Result(scores, {})]) for name in "ab"]
    assert "img" not in {tag for tag, _ in Page(write_report(tmp_path, "Title", variants)).tags}
    assert r"{a} & $\infty$ & $1.000\times10^{-7}$ \\" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize(
    "other",
    [
        Variant("a", [create_result()]),
        Variant("b", []),
        Variant("b", [replace(create_result(), indices=list(range(1, 31)))]),
        Variant("b", [create_result(**{"real images": 9})]),
        Variant(
            "b",
            [
                replace(
                    create_result(),
                    scores=create_result().scores | {"mse": Score(find_metric("mse").with_backbone("another"), 1)},
                )
            ],
        ),
    ],
)
def test_incomparable_variants_are_rejected(tmp_path, other):
    with pytest.raises(UserError):
        write_report(tmp_path, "Title", [Variant("a", [create_result()]), other])
    assert not (tmp_path / "report.html").exists()
