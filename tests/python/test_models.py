"""Pretrained models, loaded by name. They are downloaded once, about 650 MB."""

import pytest
import torch
from helpers import close, operators_of
from torch import nn

from treadle.torch import optimize, report

WITH_WEIGHTS = ("convolution", "mm", "linear", "batch_norm", "layer_norm")


def check(model, x, logits):
    with torch.no_grad():
        wanted = logits(model(x))
        close(logits(optimize(model)(x)), wanted)
    left = [model.get_submodule(name) for name in report(model).left]
    assert all(isinstance(module, nn.Embedding) or not module._parameters for module in left)
    stock = [name for name in operators_of(model, x) if name.startswith("aten")]
    assert not [name for name in stock if any(word in name for word in WITH_WEIGHTS)]


def test_resnet50(device):
    timm = pytest.importorskip("timm")
    model = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True).eval().to(device)
    check(model, torch.randn(2, 3, 224, 224, device=device), lambda out: out)
    assert len(report(model).fused) == 53


def test_gpt2(device):
    transformers = pytest.importorskip("transformers")
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval().to(device)
    text = "A treadle turns the wheel of a loom, so that the weaver's hands are"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    options = {"max_new_tokens": 5, "do_sample": False, "pad_token_id": 0}
    wanted = model.generate(tokens.to(device), **options)
    check(model, tokens.to(device), lambda out: out.logits)
    assert torch.equal(model.generate(tokens.to(device), **options), wanted)
