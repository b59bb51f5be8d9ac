import os
import pickle
import socket

import pytest
import torch
from torch_fidelity import feature_extractor_inceptionv3 as inception

from freqkit.errors import UserError
from freqkit.evaluation.evaluator import Evaluation
from freqkit.evaluation.extractors import load_extractor
from freqkit.evaluation.options import MetricOptions
from freqkit.models.unpickling import load_restricted


class MkdirPayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_inception_matches_torch_fidelity_and_labels_custom_weights(tmp_path, monkeypatch, create_images):
    torch.manual_seed(0)
    with monkeypatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = inception.FeatureExtractorInceptionV3("reference", ["2048", "logits_unbiased"])
    for parameter in network.parameters():
        if parameter.ndim > 1:
            torch.nn.init.kaiming_normal_(parameter)
    path = tmp_path / "inception.pth"
    torch.save(network.state_dict(), path, _use_new_zipfile_serialization=False)  # as the published file is

    extractor = load_extractor(MetricOptions(extractor_weights=path), torch.device("cpu"))
    pixels = (create_images(1) * 255).to(torch.uint8)
    torch.testing.assert_close(extractor(pixels / 255), network(pixels))
    assert extractor.backbone == f"inception weights {extractor.sha256[:8]}"

    monkeypatch.setattr("freqkit.evaluation.extractors.INCEPTION_SHA256", extractor.sha256[:8])
    assert load_extractor(MetricOptions(extractor_weights=path), torch.device("cpu")).backbone == ""


@pytest.mark.parametrize("zipped", [False, True])
def test_both_formats_are_read(tmp_path, zipped):
    shared = torch.arange(12.0).view(3, 4)
    content = {"a": shared.T, "b": shared[1], "c": torch.tensor(7), "d": torch.nn.Parameter(torch.ones(2).half())}
    torch.save(content, tmp_path / "file.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(load_restricted(tmp_path / "file.pth"), content)


def test_a_truncated_file_is_rejected(tmp_path):
    path = tmp_path / "file.pth"
    torch.save({"a": torch.ones(100)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(pickle.UnpicklingError, match="truncated"):
        load_restricted(path)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("metric", ["fid", "lpips"])
def test_code_in_a_weights_file_is_not_executed(tmp_path, zipped, metric):
    path = tmp_path / "file.pth"
    torch.save({"a": MkdirPayload(tmp_path / "ran")}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="plain tensors"):
        Evaluation([metric], MetricOptions(extractor_weights=path, lpips_weights=path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [{}, {"weight": torch.ones(1)}, [1, 2]])
def test_weights_of_another_network_are_rejected(tmp_path, content):
    torch.save(content, tmp_path / "file.pth")
    with pytest.raises(UserError, match="does not hold the weights of test_resnet"):
        Evaluation(["fid"], MetricOptions("timm:test_resnet", tmp_path / "file.pth"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extractor": "resnet18"}, "timm:NAME"),
        ({"extractor": "timm:nonesuch"}, "no model 'nonesuch'"),
        ({"extractor": "timm:vit_small_patch14_dinov2"}, "IS needs class scores"),
        ({"extractor_weights": "absent.pth"}, "cannot read absent.pth"),
        ({"lpips": "squeeze"}, "alex or vgg"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UserError, match=message):
        Evaluation(["is"], MetricOptions(**options))


def test_a_stalled_download_ends_in_one_line_that_names_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr("freqkit.models.url_downloads.DOWNLOAD_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        monkeypatch.setattr(
            inception, "URL_INCEPTION_V3", f"http://127.0.0.1:{silent_server.getsockname()[1]}/weights.pth"
        )
        with pytest.raises(UserError, match=r"\Acannot download .*timed out.*--extractor_weights.*\Z"):
            Evaluation(["fid"])
    assert not any((tmp_path / "torch").rglob("*.pth*"))
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize(("backbone", "downloader"), [("alex", "download_from_url"), ("vgg", "download_from_hub")])
def test_a_failed_download_names_the_flag(monkeypatch, backbone, downloader):
    def fail(*_):
        raise ConnectionError("refused\nand much more")

    monkeypatch.setattr(f"freqkit.evaluation.metrics.lpips.{downloader}", fail)
    with pytest.raises(UserError, match=r"\Acannot download .*refused.*--lpips_weights.*\Z"):
        Evaluation(["lpips"], MetricOptions(lpips=backbone))
