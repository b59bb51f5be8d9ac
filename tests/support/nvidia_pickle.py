"""Writes a file as StyleGAN2-ADA's training loop does, from a state dict."""

import pickle
import sys
from collections import OrderedDict
from types import ModuleType
from unittest import mock

import numpy as np
import torch


def _reconstruct_persistent_obj(description):
    raise AssertionError("a reader must not call this")


class EasyDict(dict):
    pass


_reconstruct_persistent_obj.__module__, EasyDict.__module__ = "torch_utils.persistence", "dnnlib.util"


class Persistent:
    def __init__(self, tensors, attributes, prefix=""):
        direct_tensors = {key: x for key, x in tensors.items() if "." not in key}
        buffers = {key: x for key, x in direct_tensors.items() if key in ("resample_filter", "noise_const", "w_avg")}
        children = {}
        for name in dict.fromkeys(key.partition(".")[0] for key in tensors if "." in key):
            child_tensors = {
                key.removeprefix(f"{name}."): x for key, x in tensors.items() if key.startswith(f"{name}.")
            }
            children[name] = Persistent(child_tensors, attributes, f"{prefix}{name}.")
        self.state = {
            "_parameters": OrderedDict(
                (k, torch.nn.Parameter(x, False)) for k, x in direct_tensors.items() if k not in buffers
            ),
            "_buffers": OrderedDict(buffers),
            "_modules": OrderedDict(children),
            "_non_persistent_buffers_set": set(),
            "_init_kwargs": {"synthesis_kwargs": EasyDict(channel_base=512)},
            "weight_gain": np.float64(0.5),
            **attributes.get(prefix, {}),
        }

    def __reduce__(self):
        source = "raise SystemExit('the source in the pickle was run')"
        return _reconstruct_persistent_obj, (
            {"type": "class", "version": 6, "module_src": source, "state": self.state},
        )


def write_nvidia_pickle(path, tensors, attributes=None, protocol=4, **extra):
    """`attributes` are by module, as in {"mapping.fc0.": {"bias_gain": 0.01}}."""
    modules = {name: ModuleType(name) for name in ("torch_utils", "torch_utils.persistence", "dnnlib", "dnnlib.util")}
    modules["torch_utils.persistence"]._reconstruct_persistent_obj = _reconstruct_persistent_obj
    modules["dnnlib.util"].EasyDict = EasyDict
    with mock.patch.dict(sys.modules, modules), open(path, "wb") as file:  # noqa: PTH123
        pickle.dump({"G_ema": Persistent(tensors, attributes or {}), "augment_pipe": None, **extra}, file, protocol)
