"""hilt.quantize_model."""

import sys
from collections.abc import Callable, Iterable
from typing import TypeVar

from torch import nn

from .. import _checks as check
from ..formats import FORMATS
from ..nn.linear import QuantizedLinear, resolve_input_format
from ..ops.quantize import quantize
from . import layers
from .fusion import fuse_modules
from .report import Report

Model = TypeVar("Model", bound=nn.Module)
EXPERTS = "mixture-of-experts weights are not converted yet"


def quantize_model(
    model: Model,
    format: str,
    *,
    input_format: str | None = "auto",
    skip: str | Iterable[str] = (),
    head: bool = False,
    fuse: bool = True,
    report: Callable[[Report], object] | None = lambda report: print(report, file=sys.stderr),
) -> Model:
    """Replaces the model's linear layers with quantized ones, in place and one at a time, and returns the model.

    `skip` names modules to leave alone, by any run of parts of their dotted names, with shell wildcards. The output
    head and tied weights are left alone too, unless `head` is true. `fuse` allows hilt's RMSNorm and gated MLP where
    a module is shown to compute the same. `report` receives a Report of what was done; by default it is printed.
    """
    patterns = layers.checked_patterns(model, skip, report)
    check.choice("format", format, FORMATS)
    input_format = resolve_input_format(input_format, format)
    if layers.is_linear(model):
        raise ValueError("model is one linear layer, which cannot be replaced in place: wrap it in nn.Sequential")
    done = Report(format, layers.count_parameters(model))
    for names in _plan(model, patterns, head, done):
        layer = _quantized(model.get_submodule(names[0]), format, input_format)
        layers.replace(model, names, layer)
        done.converted.append(names[0])
        done.converted_parameters += layer.in_features * layer.out_features
    layers.adapt_parents(model)
    if fuse:
        done.fused = fuse_modules(model, patterns)
    if report is not None:
        report(done)
    return model


def _plan(model: nn.Module, patterns: list[str], head: bool, done: Report) -> list[list[str]]:
    """The names of the layers to convert. The others go in the report."""
    heads, tied = (set(), set()) if head else (layers.head_names(model), layers.tied_weights(model))
    chosen = []
    for names in layers.names_by_module(model, layers.is_linear):
        layer = model.get_submodule(names[0])
        if reason := layers.exemption(names, patterns, heads):
            done.skipped[names[0]] = reason
        elif id(layer._parameters.get("weight")) in tied:
            done.skipped[names[0]] = "its weight is tied"
        elif layers.matches(names[0], "lora_[ABab]"):
            done.skipped[names[0]] = "a LoRA adapter"
        elif layers.matches(names[0], "experts"):
            done.skipped[names[0]] = EXPERTS
        elif reason := layers.parent_obstacle(model, names[0]) or layers.obstacle(layer):
            done.skipped[names[0]] = reason
        else:
            chosen.append(names)
    for name, module in model.named_modules():
        if isinstance(module, QuantizedLinear):
            done.skipped[name] = f"already in {module.format}"
        elif "expert" in f"{name} {type(module).__name__}".lower():
            stacks = (key for key, each in module.named_parameters(name, recurse=False) if each.dim() == 3)
            done.skipped.update(dict.fromkeys(stacks, EXPERTS))
    return chosen


def _quantized(layer: nn.Module, format: str, input_format: str | None) -> QuantizedLinear:
    weight = layers.float_weight(layer)
    bias = layer._parameters.get("bias")
    return QuantizedLinear(quantize(weight, format), bias, input_format=input_format, dtype=weight.dtype)
