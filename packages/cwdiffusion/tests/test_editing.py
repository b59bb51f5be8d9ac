from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import freqcore
from cwdiffusion.editing import extend_smoothly, replace_low_band, select_candidates
from freqkit.images import to_tensor
from runs import create_image, write_images

IMAGE = to_tensor(create_image(16, 16, 0))[None]


def test_strength_is_continuous_and_zero_changes_nothing(conditional_model):
    results = {x: conditional_model.edit(IMAGE, strength=x) for x in (0, 0.001, 0.25, 0.5, 0.501, 1)}
    assert torch.equal(results[0], IMAGE)
    torch.testing.assert_close(results[0.001], IMAGE, atol=0.003, rtol=0)
    torch.testing.assert_close(results[0.501], results[0.5], atol=0.003, rtol=0)
    torch.testing.assert_close(results[0.25], (IMAGE + results[0.5]) / 2)
    assert (results[0.5] - IMAGE).abs().mean() > 0.05


def test_only_full_strength_ignores_the_input(conditional_model):
    images = torch.cat([IMAGE, 1 - IMAGE])
    torch.testing.assert_close(*conditional_model.edit(images, strength=1), atol=1e-5, rtol=0)
    assert not torch.allclose(*conditional_model.edit(images, strength=0.5), atol=1e-2)


def test_mean_color_is_preserved_unless_a_label_is_given(conditional_model):
    image = torch.tensor([0.7, 0.3, 0.6])[:, None, None].expand(3, 16, 16)
    unlabelled_error, labelled_error = (
        (conditional_model.edit(image, strength=0.5, label=label) - image).mean((2, 3)).abs().max()
        for label in (None, "dog")
    )
    assert unlabelled_error < 0.02 and labelled_error > 0.1


def test_result_depends_on_the_seed_and_label_but_not_on_the_batch(conditional_model):
    expected = conditional_model.edit(IMAGE, label="dog", guidance=2)
    actual = conditional_model.edit(torch.cat([1 - IMAGE, IMAGE]), label="dog", guidance=2)[1:]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    for options in ({"label": "cat", "guidance": 2}, {"label": "dog"}, {"label": "dog", "guidance": 2, "seed": 1}):
        assert not torch.allclose(conditional_model.edit(IMAGE, **options), expected, atol=1e-4)


@pytest.mark.parametrize("level", [1, 2])
def test_preserved_band_equals_the_haar_low_band(conditional_model, level):
    result = conditional_model.edit(IMAGE, strength=1, preserve_band="low", band_level=level)
    torch.testing.assert_close(freqcore.dwt(result, level).low, freqcore.dwt(IMAGE, level).low)
    assert (result - IMAGE).abs().mean() > 0.005


def test_low_band_is_exact_where_details_would_leave_the_range():
    source = torch.tensor([0.0, 0.05, 0.5, 1.0]).view(4, 1, 1, 1).expand(4, 3, 4, 4)
    images = 0.25 + 0.5 * torch.rand(4, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    result = replace_low_band(images, source, 4)
    torch.testing.assert_close(result.mean((2, 3)), source.mean((2, 3)))
    torch.testing.assert_close(result[2], images[2] - images[2].mean((1, 2), keepdim=True) + 0.5)


def test_extension_keeps_known_values_and_interpolates_between_them():
    weights = ((torch.arange(12) < 2) | (torch.arange(12) >= 10)).float().expand(1, 1, 12, 12)
    values = (torch.arange(12) >= 10) * weights
    row = extend_smoothly(values, weights)[0, 0, 5]
    assert row[[0, 1, 10, 11]].tolist() == [0, 0, 1, 1] and (row.diff() >= 0).all() and row[2] < 0.3 < 0.7 < row[9]
    torch.testing.assert_close(extend_smoothly(0.3 * weights, weights), torch.full_like(weights, 0.3))
    assert not extend_smoothly(0 * weights, 0 * weights).any()


def test_selected_candidate_matches_the_border_and_not_the_region_or_distant_pixels():
    source, columns = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.arange(32)
    known = (columns >= 8).float().expand(1, 1, 32, 32)
    border_error, distant_error = 0.1 * ((columns >= 8) & (columns < 12)), 0.5 * ((columns < 8) | (columns >= 24))
    errors = torch.stack([border_error, distant_error, distant_error, border_error]).view(2, 2, 1, 1, 32)
    assert torch.equal(select_candidates(source[:, None] + errors, source, known), source + distant_error)


def test_white_mask_equals_no_mask(conditional_model):
    expected = conditional_model.edit(IMAGE, strength=1)
    torch.testing.assert_close(conditional_model.edit(IMAGE, mask=torch.ones(16, 16)), expected)


def test_unmasked_pixels_and_alpha_are_exact_at_any_size(run_command, conditional_directory):
    image, mask = create_image(37, 23, 0), Image.new("1", (37, 23))
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    mask.paste(1, (5, 3, 20, 14))
    image.save("photo.png"), mask.save("mask.png")
    run_command("edit", "photo.png", "--mask", "mask.png", "--model", conditional_directory, "--out", "out")
    is_changed = np.asarray(Image.open("out/photo_seed0.png")) != np.asarray(image)
    assert np.array_equal(is_changed.any(2), np.asarray(mask)) and not is_changed[..., 3].any()


def test_redrawn_region_depends_on_its_surroundings_alone(conditional_model):
    mask = (torch.arange(16) < 8).expand(16, -1)
    images = torch.cat([IMAGE, torch.where(mask, 1 - IMAGE, IMAGE), torch.where(mask, IMAGE, 1 - IMAGE)])
    original, other_region, other_surroundings = conditional_model.edit(images, mask=mask)[..., :8]
    torch.testing.assert_close(other_region, original, atol=1e-5, rtol=0)
    assert not torch.allclose(other_surroundings, original, atol=1e-3)


def test_directories_keep_their_layout_and_match_the_python_api(run_command, conditional_directory, conditional_model):
    write_images(Path("photos/trip"), 2, side_length=20)
    flags = ["--model", conditional_directory, "--label", "../fox", "--seed", 3, "--precision", "fp32"]
    run_command("edit", "photos", *flags, "--device", "cpu", "--out", "out")
    assert sorted(map(str, Path("out").rglob("*.png"))) == [f"out/trip/{index}_---fox-seed3.png" for index in (0, 1)]
    expected = conditional_model.edit(Image.open("photos/trip/1.png"), label="../fox", seed=3)[0]
    torch.testing.assert_close(to_tensor(Image.open("out/trip/1_---fox-seed3.png")), expected, atol=0.51 / 255, rtol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mask", "mask.png"], "photo.png: the mask must have the image's size, 20x10 px, got 10x20 px"),
        (["--mask", "missing.png"], "missing.png"),
        (["--label", "bird"], "no label 'bird'; try 'cat', 'dog'"),
        (["--guidance", 2], "requires a label"),
        (["--band_level", 1], "requires preserve_band"),
        (["--preserve_band", "low", "--band_level", 5], "must divide the model's size 16"),
    ],
)
def test_invalid_arguments_are_rejected(run_expecting_error, conditional_directory, flags, message):
    Image.new("RGB", (20, 10)).save("photo.png"), Image.new("L", (10, 20)).save("mask.png")
    assert message in run_expecting_error("edit", "photo.png", "--model", conditional_directory, "--out", "out", *flags)
    assert not list(Path().glob("out/*"))
