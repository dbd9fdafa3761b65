"""hilt.convert_to_fp8_training."""

import sys
from collections.abc import Callable, Iterable

from torch import nn

from .. import _checks as check
from ..nn.training import TrainingConv1D, TrainingLinear
from . import layers
from .convert import Model
from .report import Report


def convert_to_fp8_training(
    model: Model,
    *,
    skip: str | Iterable[str] = (),
    head: bool = False,
    report: Callable[[Report], object] | None = lambda report: print(report, file=sys.stderr),
) -> Model:
    """Makes the model's linear layers run their three products in FP8, in place, and returns the model.

    Only each layer's class changes, so parameters, hooks, ties, state_dict keys and optimizers stay as they are. The
    output head is left alone unless `head` is true. `skip` and `report` are those of quantize_model.
    """
    patterns, heads = layers.checked_patterns(model, skip, report), set() if head else layers.head_names(model)
    done = Report("FP8 training", layers.count_parameters(model))
    for names in layers.names_by_module(model, layers.is_linear):
        layer = model.get_submodule(names[0])
        if reason := layers.exemption(names, patterns, heads) or _obstacle(model, names[0]):
            done.skipped[names[0]] = reason
        else:
            layer.__class__ = TrainingConv1D if layers.is_conv1d(layer) else TrainingLinear
            done.converted.append(names[0])
            done.converted_parameters += layers.float_weight(layer).numel()
    if report is not None:
        report(done)
    return model


def _obstacle(model: nn.Module, name: str) -> str | None:
    layer = model.get_submodule(name)
    if reason := layers.parent_obstacle(model, name):
        return reason
    if type(layer) not in (nn.Linear, TrainingLinear) and not layers.is_conv1d(layer):
        return "a subclass of nn.Linear"
    if "forward" in vars(layer) or "weight" not in layer._parameters:
        return "its forward or its weight has been replaced"
    if (dtype := layers.float_weight(layer).dtype) not in check.FLOATS:
        return f"its weight is {dtype}"
    return None
