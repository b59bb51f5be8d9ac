import copy

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.testing import assert_close

from freqcore import ContourletLoss, FDITLoss, FocalFrequencyLoss, WDIGLoss, gaussian_blur, gaussian_split, wbct
from freqcore.losses.fdit import compute_log_spectrum

FOUR_TERM_LOSSES = [WDIGLoss, FDITLoss, ContourletLoss]
side_lengths, channels = st.integers(1, 45), st.sampled_from([1, 3, 4, 16])


def convert_to_grey(x):
    return np.einsum("bchw,c->bhw", x, [0.299, 0.587, 0.114])[:, None] if x.shape[1] == 3 else x


def compute_low_band(x):
    return ndimage.gaussian_filter(x, 3.5, mode="mirror", radius=10, axes=(2, 3))


def compute_high_band(x):
    return convert_to_grey(x) - compute_low_band(convert_to_grey(x))


def compute_haar_bands(x):
    average, details = pywt.dwt2(x, "haar")
    return 2 * np.stack([average, *details])


def compute_l1_distance(transform, a, b):
    return np.abs(transform(a) - transform(b)).mean()


def assert_terms_close(loss, images, expected):
    for dtype, tolerance in ((torch.float64, 1e-10), (torch.float32, 1e-5)):
        terms = loss.terms(*images.to(dtype))
        assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, abs=tolerance)


@given(channels, side_lengths, side_lengths)
def test_wdig_equals_the_paper(channels, height, width):
    images = torch.rand(3, 2, channels, height, width, dtype=torch.float64)
    r, x, o = images.numpy()
    expected = {
        "reconstruction_pixel": 2
        * (compute_l1_distance(compute_low_band, r, x) + compute_l1_distance(compute_high_band, r, x)),
        "structure_pixel": 3 * compute_l1_distance(compute_high_band, o, x),
        "reconstruction_wavelet": 0.5 * compute_l1_distance(compute_haar_bands, r, x),
        "structure_wavelet": 5 * compute_l1_distance(lambda y: compute_haar_bands(y)[1:], o, x),
    }
    assert_terms_close(WDIGLoss(2, 3, 0.5, 5), images, expected)


@given(channels, side_lengths, side_lengths)
def test_fdit_masks_the_lowest_frequencies(channels, height, width):
    images = torch.rand(3, 2, channels, height, width, dtype=torch.float64)
    r, x, o = 2 * images.numpy()
    u, v = (np.rint(np.fft.fftfreq(n) * n) for n in (height, width))

    def compute_spectrum(y):
        return np.log1p(np.sqrt(np.abs(np.fft.fft2(y)) ** 2 + 1e-8))

    expected = {
        "reconstruction_pixel": compute_l1_distance(compute_low_band, r, x)
        + compute_l1_distance(compute_high_band, r, x),
        "structure_pixel": compute_l1_distance(compute_high_band, o, x),
        "reconstruction_fourier": compute_l1_distance(compute_spectrum, r, x),
        "structure_fourier": compute_l1_distance(
            lambda y: compute_spectrum(convert_to_grey(y)) * (u[:, None] ** 2 + v**2 > 25), o, x
        ),
    }
    if expected["structure_fourier"] == 0:
        with pytest.raises(ValueError, match="cutoff=5 removes every frequency"):
            FDITLoss(cutoff=5).terms(*images)
    else:
        assert_terms_close(FDITLoss(cutoff=5, data_range=1), images, expected)


def test_the_contourlet_terms_compare_wbct_bands():
    r, x, o = torch.rand(3, 2, 3, 16, 24)

    def compute_coefficients(y):
        bands = wbct(y, 2, "pkva")
        return 2 * torch.cat([band.flatten() for group in [[bands.low], *bands.high] for band in group])

    terms = ContourletLoss(levels=2, filters="pkva").terms(r, x, o)
    assert_close(terms["reconstruction_contourlet"], (compute_coefficients(r) - compute_coefficients(x)).abs().mean())
    assert_close(
        terms["structure_contourlet"],
        (compute_coefficients(o) - compute_coefficients(x))[x.numel() // 4 :].abs().mean(),
    )
    assert_close(terms["structure_pixel"], WDIGLoss().terms(r, x, o)["structure_pixel"])


@pytest.mark.parity
def test_released_fdit_matches_the_published_code(load_parity_case):
    case = load_parity_case("fdit_64")
    a, b = case.get_input("a"), case.get_input("b")
    impulse = torch.zeros(21, 21).index_put((torch.tensor(10), torch.tensor(10)), torch.tensor(1.0))
    case.assert_close("kernel", gaussian_blur(impulse, padding="zeros"))
    for name, image in (("a", a), ("b", b)):
        for band, result in zip(("low", "high"), gaussian_split(image, padding="zeros"), strict=True):
            case.assert_close(f"{band}_{name}", result)
    half = compute_log_spectrum(a)
    case.assert_close("log_spectrum_a", torch.cat([half, half[..., 1:-1].flip(2, 3).roll(1, 2)], 3))
    loss = FDITLoss(released=True, cutoff=case.config["radius"])
    terms = loss.terms(a, b, output=a)
    case.assert_close("mask", loss._create_mask(a))
    case.assert_close("high_l1", terms["structure_pixel"])
    case.assert_close("low_l1", terms["reconstruction_pixel"] - terms["structure_pixel"])
    case.assert_close("stacked_l1", terms["reconstruction_pixel"] / 2)
    case.assert_close("fourier_rgb", terms["reconstruction_fourier"])
    case.assert_close("fourier_masked", terms["structure_fourier"])
    case.assert_close("fourier_grey", FDITLoss(released=True, cutoff=0).terms(a, b, output=a)["structure_fourier"])


@pytest.mark.parity
def test_the_focal_loss_matches_the_published_code(load_parity_case):
    case = load_parity_case("ffl_64")
    a, b = case.get_input("a").requires_grad_(), case.get_input("b")
    for name, options in case.config["variants"].items():
        case.assert_close(f"loss_{name}", FocalFrequencyLoss(**case.config["defaults"] | options)(a, b))
    case.assert_close("grad_default", torch.autograd.grad(FocalFrequencyLoss()(a, b), a)[0])


@given(side_lengths, side_lengths, st.floats(0, 2))
def test_the_focal_loss_equals_its_formula(height, width, alpha):
    a, b = torch.rand(2, 2, 3, height, width, dtype=torch.float64)
    amplitude = np.abs(np.fft.fft2(2 * (a - b).numpy(), norm="ortho"))
    expected = (amplitude**alpha / (amplitude**alpha).max((2, 3), keepdims=True) * amplitude**2).mean()
    assert FocalFrequencyLoss(3, alpha, data_range=1)(a, b).item() == pytest.approx(3 * expected)


def test_the_focal_loss_has_a_similar_magnitude_at_any_resolution():
    small, large = (FocalFrequencyLoss()(*torch.randn(2, 2, 3, side_length, side_length)) for side_length in (64, 256))
    assert 0.8 < small / large < 1.25


def test_the_focal_loss_differentiates_twice():
    """With its weights held fixed the loss is quadratic in the error e, so the Hessian times e is the gradient."""
    a, b = torch.rand(1, 3, 9, 12, requires_grad=True), torch.rand(1, 3, 9, 12)
    (gradient,) = torch.autograd.grad(FocalFrequencyLoss()(a, b), a, create_graph=True)
    assert_close(torch.autograd.grad(gradient, a, a - b)[0], gradient)


@given(channels, side_lengths, side_lengths, st.lists(st.sampled_from([0, 1.5]), min_size=4, max_size=4).filter(any))
def test_fused_wdig_has_the_gradients_of_the_plain_definition(channels, height, width, weights):
    images, upstream = torch.rand(3, 2, channels, height + 1, width), torch.randn(2)
    gradients = []
    for x in (images.clone().requires_grad_(), images.double().requires_grad_()):
        loss = WDIGLoss(*weights, reduction="none")(*x)
        gradients.append(torch.autograd.grad(loss, x, upstream.to(x.dtype))[0].float())
    assert_close(*gradients, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("loss_class", FOUR_TERM_LOSSES)
def test_forward_structure_and_terms_are_consistent(loss_class):
    r, x, o = torch.rand(3, 4, 3, 32, 36)
    loss = loss_class(2, 3, 4, 5)
    assert_close(loss(r, x, output=o), loss(r, x) + loss.structure(o, x))
    assert_close(loss(r, x, output=o), sum(loss.terms(r, x, output=o).values()))


@pytest.mark.parametrize("loss_class", [*FOUR_TERM_LOSSES, FocalFrequencyLoss])
def test_reductions_are_over_images(loss_class):
    r, x = torch.rand(2, 4, 3, 20, 28)
    image_losses = loss_class(reduction="none")(r, x)
    assert_close(image_losses, torch.stack([loss_class()(a, b) for a, b in zip(r, x, strict=True)]))
    assert_close(loss_class()(r, x), image_losses.mean())
    assert_close(loss_class(reduction="sum")(r, x), image_losses.sum())
    assert not loss_class().state_dict()


@pytest.mark.parametrize("loss_class", FOUR_TERM_LOSSES)
def test_structure_ignores_a_change_of_colour(loss_class):
    x = torch.rand(2, 3, 61, 70)
    shifted = x + torch.tensor([0.3, -0.2, 0.1]).view(3, 1, 1)
    assert loss_class().structure(shifted, x) < 1e-5 < 0.1 < loss_class()(shifted, x)


@pytest.mark.parametrize("loss_class", [*FOUR_TERM_LOSSES, FocalFrequencyLoss])
def test_equal_images_give_no_loss_and_no_gradient(loss_class):
    x = torch.zeros(1, 3, 16, 16, requires_grad=True)
    loss = loss_class()(x, x.detach())
    assert loss == 0
    assert not torch.autograd.grad(loss, x)[0].any()


def test_a_term_of_weight_zero_is_not_computed(monkeypatch):
    monkeypatch.delattr(torch.fft, "rfft2")
    r, x, o = torch.rand(3, 1, 3, 8, 8)
    assert list(FDITLoss(1, 0, 0, 0).terms(r, x, o)) == ["reconstruction_pixel"]


@pytest.mark.parametrize("loss_class", [*FOUR_TERM_LOSSES, FocalFrequencyLoss])
def test_large_sums_in_half_precision_stay_finite(loss_class):
    a, b = (20 * torch.rand(2, 1, 3, 528, 422)).half()
    assert_close(loss_class()(a, b), loss_class()(a.float(), b.float()).half())
    assert loss_class()(a, b).isfinite()


@pytest.mark.parametrize("loss_class", FOUR_TERM_LOSSES)
def test_a_call_without_an_active_term_is_rejected(loss_class):
    x = torch.rand(1, 3, 8, 8)
    for call in (loss_class(0, 1, 0, 1), loss_class(0, 1, 0, 1).terms, loss_class(1, 0, 1, 0).structure):
        with pytest.raises(ValueError, match="no term is active"):
            call(x, x)


@pytest.mark.parametrize("loss_class", [*FOUR_TERM_LOSSES, FocalFrequencyLoss])
@pytest.mark.parametrize(
    ("shape", "reduction", "message"),
    [
        ((2, 3, 4, 8, 8), "mean", r"\(B, C, H, W\) or \(C, H, W\)"),
        ((8, 8), "mean", r"\(B, C, H, W\) or \(C, H, W\)"),
        ((2, 256, 64), "none", r"shape \(B, C, H, W\), not \(2, 256, 64\)"),
        ((2, 256, 64), "sum", r"shape \(B, C, H, W\), not \(2, 256, 64\)"),
        ((0, 3, 8, 8), "mean", "empty batch"),
    ],
)
def test_an_ambiguous_shape_is_rejected(loss_class, shape, reduction, message):
    with pytest.raises(ValueError, match=message):
        loss_class(reduction=reduction)(torch.rand(shape), torch.rand(shape))


@pytest.mark.parametrize("released", [False, True])
def test_the_fourier_structure_term_is_positive_or_rejected(released):
    output, source = torch.rand(2, 1, 3, 32, 32)
    loss = FDITLoss(released=released)
    assert loss.terms(output, source, output)["structure_fourier"] > 0
    output, source = output[..., :28, :28], source[..., :28, :28]
    assert loss(output, source) > 0
    with pytest.raises(ValueError, match="cutoff=21 removes every frequency of a 28x28 image"):
        FDITLoss(released=released, cutoff=21).terms(output, source, output)


SHARED_SETTINGS = {"structure_pixel": 3, "kernel_size": 5, "sigma": 6.0, "padding": "zeros", "reduction": "sum"}
SETTINGS = {
    WDIGLoss: SHARED_SETTINGS | {"reconstruction_wavelet": 0, "structure_wavelet": 2},
    FDITLoss: SHARED_SETTINGS | {"structure_fourier": 0, "cutoff": 3, "data_range": 1, "released": True},
    ContourletLoss: SHARED_SETTINGS | {"reconstruction_contourlet": 0, "levels": 1, "filters": "pkva"},
    FocalFrequencyLoss: {"loss_weight": 2, "alpha": 2, "patch_factor": 2, "data_range": 1, "reduction": "sum"},
}


@pytest.mark.parametrize("loss_class", SETTINGS)
def test_an_assigned_setting_takes_effect_or_is_rejected(loss_class):
    images = torch.rand(2 if loss_class is FocalFrequencyLoss else 3, 2, 3, 32, 32)
    for name, value in SETTINGS[loss_class].items():
        loss = copy.deepcopy(loss_class())
        default_value = loss(*images)
        setattr(loss, name, value)
        if name != "released":
            with pytest.raises(ValueError, match=name):
                setattr(loss, name, -1)
        assert getattr(loss, name) == value
        assert loss(*images) == loss_class(**{name: value})(*images) != default_value


def test_a_weight_that_has_no_effect_cannot_be_assigned():
    loss = WDIGLoss()
    with pytest.raises(AttributeError, match="no weight reconstruction_fourier"):
        loss.reconstruction_fourier = 0
    with pytest.raises(TypeError):
        loss.weights["structure_pixel"] = 0


@pytest.mark.parametrize("released", [False, True])
def test_the_default_cutoff_leaves_frequencies_in_a_small_image(released):
    output, source = torch.rand(2, 1, 3, 28, 28)
    actual, expected = (
        FDITLoss(cutoff=cutoff, released=released).terms(source, source, output)["structure_fourier"]
        for cutoff in (None, 7)
    )
    assert actual == expected > 0
