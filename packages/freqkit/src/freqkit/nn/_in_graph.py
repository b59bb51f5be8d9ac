"""Importing this lets torch.compile differentiate this subpackage's autograd Functions twice.

Dynamo would trace each one's backward as non-differentiable; `allow_in_graph` passes them to autograd unchanged.
That call imports the compiler, which takes a second, so this module is imported only during a compilation.
"""

import torch

from freqkit.nn.convolution_autograd import apply_twice_differentiable_conv
from freqkit.nn.fir_autograd import apply_filter

torch.compiler.allow_in_graph([apply_twice_differentiable_conv, apply_filter])
