"""The public API, which `freqcore.__getattr__` imports on first access."""

import freqcore.nn as nn
from freqcore.bands import Bands, Packets, Subbands
from freqcore.denoise import denoise_image
from freqcore.directional.contourlet import contourlet, icontourlet
from freqcore.directional.dfb import dfb, dfb_matrix, idfb
from freqcore.directional.nsct import insct, nsct
from freqcore.directional.pyramid import ilaplacian_pyramid, laplacian_pyramid
from freqcore.directional.wbct import iwbct, pack_wbct, unpack_wbct, wbct
from freqcore.fourier import fft_filter, fft_mask
from freqcore.gaussian import gaussian_blur, gaussian_split
from freqcore.losses.base import FrequencyLoss
from freqcore.losses.contourlet import ContourletLoss
from freqcore.losses.fdit import FDITLoss
from freqcore.losses.focal import FocalFrequencyLoss
from freqcore.losses.wavelet import WaveletLoss
from freqcore.losses.wdig import WDIGLoss
from freqcore.noise import compute_noise_gains, estimate_noise_sigma
from freqcore.plain.colour import convert_to_grey
from freqcore.spectrum import RadialSpectrum, compute_radial_spectrum, plot_radial_spectra
from freqcore.wavelets import dtcwt, dwt, idtcwt, idwt, iswt, iwpt, swt, wpt

__all__ = [
    "Bands",
    "ContourletLoss",
    "FDITLoss",
    "FocalFrequencyLoss",
    "FrequencyLoss",
    "Packets",
    "RadialSpectrum",
    "Subbands",
    "WDIGLoss",
    "WaveletLoss",
    "compute_noise_gains",
    "compute_radial_spectrum",
    "contourlet",
    "convert_to_grey",
    "denoise_image",
    "dfb",
    "dfb_matrix",
    "dtcwt",
    "dwt",
    "estimate_noise_sigma",
    "fft_filter",
    "fft_mask",
    "gaussian_blur",
    "gaussian_split",
    "icontourlet",
    "idfb",
    "idtcwt",
    "idwt",
    "ilaplacian_pyramid",
    "insct",
    "iswt",
    "iwbct",
    "iwpt",
    "laplacian_pyramid",
    "nn",
    "nsct",
    "pack_wbct",
    "plot_radial_spectra",
    "swt",
    "unpack_wbct",
    "wbct",
    "wpt",
]
