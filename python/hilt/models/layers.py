"""Finds a model's linear layers, and tells which of them can be replaced."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import NoReturn

from torch import Tensor, nn

from .. import _checks as check
from ..nn.hooks import is_altered
from ..nn.linear import QuantizedLinear
from ..nn.training import TrainingConv1D, TrainingLinear

HEAD_NAMES = ("lm_head", "embed_out", "head", "classifier", "score", "output", "fc")
# What torch.compile, DistributedDataParallel and PEFT put before names.
WRAPPED = re.compile(r"^((_orig_mod|module|base_model\.model)\.)+")


def _is_from_transformers(module: nn.Module, name: str) -> bool:
    return type(module).__name__ == name and type(module).__module__.startswith("transformers.")


def is_conv1d(module: nn.Module) -> bool:
    """Whether this is the linear layer of GPT-2, whose weight is [K, N]."""
    return type(module) is TrainingConv1D or _is_from_transformers(module, "Conv1D")


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_conv1d(module)


def float_weight(layer: nn.Module) -> Tensor:
    """[N, K], whichever way the layer stores it."""
    weight = layer.get_parameter("weight").detach()
    return weight.t() if is_conv1d(layer) else weight


def matches(name: str, pattern: str) -> bool:
    """Whether the pattern is a run of whole parts of the dotted name, so that a module's name covers all it holds."""
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")


def checked_patterns(model: nn.Module, skip: str | Iterable[str], report: object) -> list[str]:
    """Checks the arguments that both conversions take, and returns `skip` as a list."""
    check.instance("model", model, nn.Module, "a torch.nn.Module")
    if report is not None and not callable(report):
        raise TypeError(f"report is {report!r}, but must be a function or None")
    check.instance("skip", skip, Iterable, "a module's name or a list of them")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    names = [name for name, _ in model.named_modules(remove_duplicate=False)]
    for pattern in patterns:
        check.instance("an item of skip", pattern, str, "a module's name")
        if not any(matches(name, pattern) for name in names):
            raise ValueError(f"skip has {pattern!r}, but no module of the model has such a name")
    return patterns


def count_parameters(model: nn.Module) -> int:
    quantized = (each for each in model.modules() if isinstance(each, QuantizedLinear))
    floats = (each for each in model.parameters() if not nn.parameter.is_lazy(each))
    return sum(each.numel() for each in floats) + sum(each.in_features * each.out_features for each in quantized)


def names_by_module(model: nn.Module, wanted: Callable[[nn.Module], bool]) -> list[list[str]]:
    """For each wanted module, every name that it goes by. Names, unlike modules, keep no weight alive."""
    names = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if wanted(module):
            names[id(module)].append(name)
    return list(names.values())


def head_names(model: nn.Module) -> set[str]:
    """All of the output head: what a Hugging Face model says it is, and a child with a head's usual name."""
    getters = (getattr(module, "get_output_embeddings", None) for module in model.modules())
    declared = [get() for get in getters if callable(get)]
    heads = (
        (name, module)
        for name, module in model.named_modules()
        if WRAPPED.sub("", name) in HEAD_NAMES or name.endswith(".lm_head") or module in declared
    )
    return {each for name, module in heads for each, _ in module.named_modules(prefix=name)}


def tied_weights(model: nn.Module) -> set[int]:
    """The ids of the parameters that share their memory with another module's."""
    holders = defaultdict(list)
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            has_address = type(parameter) is nn.Parameter and parameter.data_ptr() != 0
            holders[(parameter.device, parameter.data_ptr()) if has_address else id(parameter)].append(id(parameter))
    return {each for group in holders.values() if len(group) > 1 for each in group}


def obstacle(layer: nn.Module) -> str | None:
    """Why a QuantizedLinear cannot take this layer's place."""
    weight = layer._parameters.get("weight")
    only_multiplies = is_conv1d(layer) or _is_from_transformers(layer, "FalconLinear")
    if not only_multiplies and type(layer).forward not in (nn.Linear.forward, TrainingLinear.forward):
        return "a subclass with its own forward"
    if type(weight) is not nn.Parameter:
        return "its weight is not a plain parameter"
    if is_altered(layer):
        return "it has hooks"
    if layer._modules or layer._buffers or set(layer._parameters) - {"weight", "bias"}:
        return "it holds more than a weight and a bias"
    if weight.dtype not in check.FLOATS:
        return f"its weight is {weight.dtype}"
    return None


def parent_obstacle(model: nn.Module, name: str) -> str | None:
    """Why the module that holds this layer keeps it from either conversion."""
    parent = model.get_submodule(name.rpartition(".")[0])
    if isinstance(parent, nn.MultiheadAttention):
        return "nn.MultiheadAttention does not call its layers"
    return "a router of experts" if hasattr(parent, "experts") else None


def replace(model: nn.Module, names: Collection[str], module: nn.Module) -> None:
    for name in names:
        old = model.get_submodule(name)
        settings = {key: value for key, value in vars(old).items() if not key.startswith("_")}  # Other code reads them.
        vars(module).update(settings | vars(module), training=old.training)
        model.set_submodule(name, module)


def exemption(names: list[str], patterns: list[str], heads: set[str]) -> str | None:
    """Why the caller's `skip` or `head` leaves the layer of these names alone, if it does."""
    if any(matches(name, pattern) for name in names for pattern in patterns):
        return "named in skip"
    return "the output head" if heads.intersection(names) else None


def _refuse_save_pretrained(*_: object, **__: object) -> NoReturn:
    raise RuntimeError(
        "from_pretrained would give this model's quantized layers random weights. "
        "Save it with hilt.save_model(model, path), and its settings with model.config.save_pretrained(folder)"
    )


def adapt_parents(model: nn.Module) -> None:
    """Turns off what would go wrong in the modules that now hold quantized layers."""
    for module in model.modules():
        if not any(isinstance(each, QuantizedLinear) for each in module.modules()):
            continue
        saves_only_adapters = hasattr(type(module), "get_base_model") or getattr(
            module, "_hf_peft_config_loaded", False
        )
        if hasattr(type(module), "save_pretrained") and not saves_only_adapters:
            vars(module)["save_pretrained"] = _refuse_save_pretrained
        if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerEncoder):
            # Their fast paths read the layers' weights instead of calling them.
            flag = "use_nested_tensor" if isinstance(module, nn.TransformerEncoder) else "activation_relu_or_gelu"
            setattr(module, flag, False)
