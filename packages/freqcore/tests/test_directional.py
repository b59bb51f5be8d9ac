import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import freqcore
from freqcore import contourlet, dfb, idfb, iwbct, laplacian_pyramid, nsct, pack_wbct, unpack_wbct, wbct

side_lengths, levels = st.integers(1, 50), st.integers(1, 4)
filters = st.sampled_from(["pkva", "pkva8", "pkva6", "orthonormal"])
scales = st.lists(st.integers(0, 4), min_size=1, max_size=3)


class Golden:
    """Outputs of the authors' toolboxes."""

    def __init__(self, path):
        self.arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
        self.x = self.arrays["x"]

    def assert_close(self, name, result):
        assert_close(result, self.arrays[name], atol=1e-12, rtol=0)

    def assert_subbands_close(self, name, bands):
        half = len(bands) // 2
        self.assert_close(f"{name}_a", torch.stack(bands[:half]))
        self.assert_close(f"{name}_b", torch.stack(bands[half:]))


@pytest.fixture(params=["32x32", "64x64", "32x64"])
def golden(request, fixtures_directory):
    return Golden(fixtures_directory / "contourlet" / f"contourlet_{request.param}.npz")


def test_dfb_matches_the_toolbox(golden):
    is_square = golden.x.shape[0] == golden.x.shape[1]  # Where the toolbox's first two levels are already periodic.
    names = {1: "dfb_pkva_L1", 2: "dfb_pkva_L2"} if is_square else {2: "torus_dfb_pkva_L2"}
    for level, name in (names | {3: "torus_dfb_pkva_L3", 4: "torus_dfb_pkva_L4"}).items():
        golden.assert_subbands_close(name, dfb(golden.x, level))


def test_the_short_ladder_filters_match_the_toolbox(fixtures_directory):
    golden = Golden(fixtures_directory / "contourlet" / "contourlet_32x32.npz")
    golden.assert_subbands_close("dfb_pkva6_L2", dfb(golden.x, 2, "pkva6"))


@pytest.mark.parametrize(("filters", "name"), [("9-7", "lp97"), ("5-3", "lp53")])
def test_the_pyramid_matches_the_toolbox(golden, filters, name):
    bands = laplacian_pyramid(golden.x, 1, filters)
    golden.assert_close(f"{name}_low", bands.low)
    golden.assert_close(f"{name}_detail", bands.high[0])


def test_contourlet_matches_the_toolbox(golden):
    bands = contourlet(golden.x, (3, 2))
    golden.assert_close("torus_pdfb23_low", bands.low)
    golden.assert_subbands_close("torus_pdfb23_fine", bands.high[0])
    golden.assert_subbands_close("torus_pdfb23_coarse", bands.high[1])


def test_a_wavelet_scale_matches_the_toolbox(golden):
    bands = contourlet(golden.x, (3, 0))
    for name, band in zip(["low", "LH", "HL", "HH"], [bands.low, *bands.high[1]], strict=True):
        golden.assert_close(f"pdfb03_{name}", band)


def test_wbct_matches_the_toolbox(golden):
    bands = wbct(golden.x)
    golden.assert_close("wbct_cA", bands.low)
    for name, detail in zip("HVD", bands.high, strict=True):
        golden.assert_subbands_close(f"torus_wbct_c{name}", detail)


@pytest.mark.parametrize(("name", "levels"), [("nsct_32x32_L3", (3,)), ("nsct_48x48_L23", (3, 2))])
def test_nsct_matches_the_toolbox(fixtures_directory, name, levels):
    golden = Golden(fixtures_directory / "contourlet" / f"{name}.npz")
    bands = nsct(golden.x, levels)
    golden.assert_close("low", bands.low)
    for scale, directions in zip(["fine_dirs", "coarse_dirs"], bands.high, strict=False):
        golden.assert_close(scale, torch.stack(list(directions)))


def assert_round_trip(name, height, width, *arguments):
    """Check float64 and float32. The latter uses the fast path, and must give the same bands."""
    forward, inverse = getattr(freqcore, name), getattr(freqcore, f"i{name}")
    x = 2 * torch.rand(2, height, width, dtype=torch.float64) - 1
    exact, fast = forward(x, *arguments), forward(x.float(), *arguments)
    assert_close(inverse(exact), x, atol=1e-10, rtol=0)
    assert_close(inverse(fast), x.float(), atol=1e-5, rtol=0)
    assert_close(tree_leaves(fast), tree_leaves(exact), atol=2e-5, rtol=1e-5, check_dtype=False)


@given(st.sampled_from(["dfb", "wbct"]), side_lengths, side_lengths, levels, filters)
def test_filter_banks_invert(name, height, width, levels, filters):
    assert_round_trip(name, height, width, levels, filters)


@given(side_lengths, side_lengths, levels, st.sampled_from(["9-7", "5-3"]))
def test_the_pyramid_inverts(height, width, levels, filters):
    assert_round_trip("laplacian_pyramid", height, width, levels, filters)


@pytest.mark.parametrize("height", [130, 161, 256])
def test_long_images_invert(height):
    assert_round_trip("contourlet", height, 6, (0, 1))
    assert_round_trip("nsct", height, 70, (0, 0, 0))
    assert_round_trip("contourlet", 6, height, (0, 1))


@given(side_lengths, side_lengths, scales, filters, st.sampled_from(["9-7", "5-3"]))
def test_contourlet_inverts(height, width, levels, filters, pyramid):
    assert_round_trip("contourlet", height, width, levels, filters, pyramid)


@given(side_lengths, side_lengths, scales)
def test_nsct_inverts(height, width, levels):
    assert_round_trip("nsct", height, width, levels)


@given(st.sampled_from([dfb, wbct]), side_lengths, side_lengths, levels)
def test_orthonormal_filters_preserve_energy(transform, height, width, levels):
    x = torch.randn(3, height, width)
    energy = sum(band.double().square().sum() for band in tree_leaves(transform(x, levels, "orthonormal")))
    assert energy.item() == pytest.approx(x.double().square().sum().item(), rel=1e-6)


@pytest.mark.parametrize("transform", [dfb, wbct])
@pytest.mark.parametrize("levels", [1, 2, 3, 4])
def test_orthonormal_filters_keep_noise_white(transform, levels):
    """The covariance of the coefficients of white noise is M M^T, for the transform's matrix M."""
    impulses = torch.eye(16 * 32, dtype=torch.float64).view(-1, 16, 32)
    matrix = torch.cat([band.flatten(1) for band in tree_leaves(transform(impulses, levels, "orthonormal"))], 1).T
    assert_close(matrix @ matrix.T, torch.eye(16 * 32, dtype=torch.float64), atol=1e-12, rtol=0)


@pytest.mark.parametrize("filters", ["pkva", "pkva8", "pkva6", "orthonormal"])
def test_a_plane_wave_concentrates_in_the_subband_of_its_direction(filters):
    rows, columns = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    wedge_centres = [(u, 20) for u in (-15, -5, 5, 15)] + [(20, v) for v in (15, 5, -5, -15)]
    for index, (u, v) in enumerate(wedge_centres):
        bands = dfb(torch.cos(2 * torch.pi * (u * rows + v * columns) / 64), 3, filters)
        energies = torch.stack([band.square().sum() for band in bands])
        assert energies[index] > (0.95 if filters in ("pkva", "orthonormal") else 0.7) * energies.sum()


def test_a_list_of_subbands_inverts():
    x = torch.rand(16, 24)
    assert_close(idfb(list(dfb(x)), "pkva"), x)
    assert_close(idfb(list(dfb(x, 2, "orthonormal")), filters="orthonormal"), x)


@given(side_lengths, side_lengths, levels)
def test_packing_is_a_bijection(height, width, levels):
    x = torch.randn(2, 3, height, width)
    bands = wbct(x, levels, "orthonormal")
    packed = pack_wbct(bands)
    assert packed.shape == (2, 12, *bands.low.shape[-2:])
    assert torch.equal(packed.flatten().sort()[0], torch.cat([b.flatten() for b in tree_leaves(bands)]).sort()[0])
    assert_close(iwbct(unpack_wbct(packed, levels, "orthonormal", size=(height, width))), x)


def test_packing_has_the_documented_layout():
    bands = wbct(torch.rand(1, 3, 32, 48))
    packed = pack_wbct(bands)
    assert torch.equal(packed[:, :3], bands.low)
    assert torch.equal(packed[:, 3:6, 1::4, 0::2], bands.high[0][1])
    assert torch.equal(packed[:, 9:, 0::2, 3::4], bands.high[2][6])


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_matrix_is_the_filter_bank(level):
    x = torch.rand(8, 12, dtype=torch.float64)
    matrix, bands = freqcore.dfb_matrix(x, level, "orthonormal"), dfb(x, level, "orthonormal")
    assert_close(matrix @ x.flatten(), torch.cat([band.flatten() for band in bands]))
    assert_close(matrix.T @ matrix, torch.eye(96, dtype=torch.float64))
    with pytest.raises(ValueError, match="at most 4096"):
        freqcore.dfb_matrix(torch.rand(128, 64))
