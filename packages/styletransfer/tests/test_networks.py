"""AdaIN's layers, the encoder's normalisation and the decoder's warm start."""

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from freq_styletransfer import AdaIN
from freq_styletransfer.config import Architecture
from freq_styletransfer.encoders import create_adain, normalize_encoder
from freq_styletransfer.networks.adain import Conv, Decoder, UpConv, apply_adain, compute_moments, list_convolutions
from freq_styletransfer.warm_start import _equalize_weight_scales, _fit_layer, fit_decoder
from freqkit.images import to_tensor
from runs import create_image


@settings(max_examples=20, deadline=None, derandomize=True)
@given(height=st.integers(1, 9), width=st.integers(1, 9), seed=st.integers(0, 99))
def test_fused_upsampling_matches_reference(height, width, seed):
    torch.manual_seed(seed)
    layer, x = UpConv(3, 5).double(), torch.randn(2, 3, height, width, dtype=torch.float64, requires_grad=True)
    results = []
    for layer.fast in (True, False):
        y = layer(x)
        results.append((y, torch.autograd.grad(y.sin().sum(), (x, layer.weight, layer.bias))))
    torch.testing.assert_close(*results)


def test_compiled_upsampling_matches_eager_without_replication_padding():
    layer, x, graphs = UpConv(3, 5), torch.randn(2, 3, 4, 5), []
    compiled = torch.compile(layer, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    torch.testing.assert_close(compiled(x), layer(x))
    assert "replicate" not in graphs[0].code


@settings(max_examples=20, deadline=None, derandomize=True)
@given(height=st.integers(2, 9), width=st.integers(2, 9), seed=st.integers(0, 99))
def test_separate_border_convolution_matches_reflection_padding(height, width, seed):
    torch.manual_seed(seed)
    layer, x = Conv(3, 5).double(), torch.randn(2, 3, height, width, dtype=torch.float64)
    layer.MIN_BORDER_PATH_PIXELS = 0
    with torch.no_grad():
        actual = layer(x)
    torch.testing.assert_close(actual, F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), layer.weight, layer.bias))


def test_adain_output_has_style_moments():
    content, style = torch.randn(2, 4, 9, 7), 3 * torch.randn(2, 4, 5, 6) + 1
    std, mean = torch.std_mean(apply_adain(content, compute_moments(style)), (2, 3))
    torch.testing.assert_close((std, mean), torch.std_mean(style, (2, 3)), atol=1e-3, rtol=0)


def test_default_encoder_matches_timm_vgg_with_unit_channel_means(monkeypatch):
    torch.manual_seed(0)
    vgg = torch.nn.Module()
    vgg.features = timm.create_model("vgg16", features_only=True)
    for conv in list_convolutions(vgg):
        conv.padding_mode = "reflect"
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: vgg)
    images = torch.rand(4, 3, 32, 32)
    encoder = create_adain("timm:vgg16.tv_in1k", images.split(2), torch.device("cpu")).encoder

    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        timm_features = torch.nn.Sequential(*list(vgg.features.children())[:19])((images - mean) / std)
    channel_means = timm_features.mean((0, 2, 3), keepdim=True)
    is_active = (channel_means > 0.01 * channel_means.mean()).flatten()
    torch.testing.assert_close(
        encoder(images)[:, is_active], (timm_features / channel_means)[:, is_active], atol=1e-2, rtol=1e-3
    )
    assert is_active.float().mean() > 0.5
    assert encoder(images)[:, is_active].mean().item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("depth", [3, 4])
def test_warm_start_inverts_encoder_on_held_out_images(depth):
    torch.manual_seed(0)
    images = torch.stack([to_tensor(create_image(32, 32, seed)) for seed in range(208)])
    model = AdaIN(Architecture(width=8, depth=depth))
    for conv in list_convolutions(model.encoder):
        torch.nn.init.kaiming_normal_(conv.weight)
    normalize_encoder(model.encoder, [images])
    fit_decoder(model, images[16:])
    assert (model.decoder(model.encoder(images[:16])) - images[:16]).square().mean() < 0.9 * images.var()
    fit_decoder(model, torch.ones(2, 3, 16, 16))
    assert all(p.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("layer_class", [Conv, UpConv])
def test_regression_recovers_a_known_layer(layer_class):
    torch.manual_seed(0)
    target_layer, fitted_layer, x = (
        layer_class(4, 3).requires_grad_(False),
        layer_class(4, 3),
        torch.randn(32, 4, 8, 8) + 1,
    )
    _fit_layer(fitted_layer.requires_grad_(False), x.split(16), target_layer(x).split(16))
    assert (fitted_layer(x) - target_layer(x)).std() < 0.05 * target_layer(x).std()


@torch.no_grad()
def test_equalizing_weight_scales_preserves_output():
    decoder, x = Decoder(Architecture(width=2)), torch.randn(1, 16, 3, 3)
    expected = decoder(x)
    _equalize_weight_scales(list_convolutions(decoder))
    torch.testing.assert_close(decoder(x), expected)
    assert len({round(conv.weight.std().item(), 4) for conv in list_convolutions(decoder)}) == 1
