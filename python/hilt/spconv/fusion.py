"""Folds what follows a convolution into its kernel, wherever a model's own forward passes put it."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .. import _checks as check
from .conv import SparseConvolution
from .core import SparseConvTensor
from .modules import SparseSequential
from .tails import Tail, activation_of, is_fixed_norm, is_plain, may_fuse, statistics_of, tail_among
from .tracing import Step, Trace, Untraceable, features_of, is_open, nested_settings, snapshot

Model = TypeVar("Model", bound=nn.Module)
NO_NORM = Tail()[:5]


class FoldedConvolution:
    """Reads the modules' tensors on every call, so it follows new weights, and none is rounded by being folded."""

    def __init__(self, conv: SparseConvolution) -> None:
        self.conv = conv
        self.norm: nn.Module | None = None
        self.add: Any = None
        self.activation: nn.Module | None = None
        self.encoded_activation = (0, 0.0)

    def __call__(self, x: SparseConvTensor, residual: Tensor | None = None) -> SparseConvTensor:
        norm = NO_NORM if self.norm is None else statistics_of(self.norm)
        is_fixed = self.norm is None or norm[0] is not None
        if is_fixed and (residual is None or self.conv.output_is_like(x, residual)):
            return self.conv.forward_with_tail(x, Tail(*norm, *self.encoded_activation, residual))
        out: SparseConvTensor = self.conv(x)
        features = out.features if self.norm is None else self.norm(out.features)
        features = features if residual is None else self.add(features, residual)
        return out.replace_feature(features if self.activation is None else self.activation(features))

    def parts(self) -> tuple[str, ...]:
        present = {"norm": self.norm, "residual": self.add, "activation": self.activation}
        return tuple(name for name, part in present.items() if part is not None)


class Plan:
    """A traced forward pass with its convolutions folded."""

    def __init__(self, module: nn.Module) -> None:
        trace = Trace(module, lambda forward: isinstance(forward, FusedForward))
        self._steps, self._result = trace.steps, Step(None, [trace.result])
        # Backward, so that of two branches that are added, the later one takes the sum and nothing has to move.
        for step in self._steps[::-1]:
            if is_plain(step.function, SparseConvolution):
                self._fold(step)
        self._simplify()
        self.folded = [step.function for step in self._steps if isinstance(step.function, FoldedConvolution)]
        slots = {step: slot for slot, step in enumerate(self._steps)}
        last_users = {value: step for step in (*self._steps, self._result) for value in step.inputs}
        self._result_slot = slots[self._result.inputs[0]]
        self._calls = [
            (step.function, [slots[x] for x in step.inputs], [slots[x] for x in step.inputs if last_users[x] is step])
            for step in self._steps[1:]
        ]

    def __call__(self, x: SparseConvTensor) -> Any:
        values: list[Any] = [x]
        for function, inputs, spent in self._calls:
            values.append(function(*[values[slot] for slot in inputs]))
            for slot in spent:
                values[slot] = None
        return values[self._result_slot]

    def _users(self, value: Step) -> list[Step]:
        return [step for step in (*self._steps, self._result) for each in step.inputs if each is value]

    def _replace(self, old: Step, new: Step) -> None:
        for step in self._users(old):
            step.inputs = [new if each is old else each for each in step.inputs]
        self._steps.remove(old)

    def _fold(self, conv: Step) -> None:
        """Absorbs a step only if nothing else reads the value before it."""
        fold, features = FoldedConvolution(conv.function), self._steps[self._steps.index(conv) + 1]

        def only_user() -> Step:
            users = self._users(features)
            return users[0] if len(users) == 1 else self._result

        if is_fixed_norm((step := only_user()).function, fold.conv.out_channels):
            fold.norm = step.function
            self._replace(step, features)
        if (step := only_user()).function in (operator.add, operator.iadd) and self._may_add(conv, features, step):
            fold.add = step.function
            conv.inputs += [each for each in step.inputs if each is not features]
            if self._steps.index(conv.inputs[1]) > self._steps.index(conv):
                self._steps = [each for each in self._steps if each not in (conv, features)]
                place = self._steps.index(step)
                self._steps[place:place] = [conv, features]
            self._replace(step, features)
        if encoded := activation_of((step := only_user()).function):
            fold.activation, fold.encoded_activation = step.function, encoded
            self._replace(step, features)
        if fold.parts():
            conv.function = fold

    def _may_add(self, conv: Step, features: Step, addition: Step) -> bool:
        """The convolution and the addition become one step, so what lies between them must not affect either."""
        between = self._steps[self._steps.index(features) + 1 : self._steps.index(addition)]
        overwrites_residual = addition.mutates and addition.inputs[0] is not features
        return not overwrites_residual and not any(step.mutates or conv in step.inputs for step in between)

    def _simplify(self) -> None:
        """Drops the steps that only take a sparse tensor apart and put it together again."""
        for step in self._steps[:]:
            if step.function is SparseConvTensor.replace_feature:
                carrier, features = step.inputs
                if features.function is features_of and features.inputs == [carrier]:
                    self._replace(step, carrier)
        self._steps = [step for step in self._steps if step.function is not features_of or self._users(step)]


class FusedForward:
    """Stands in for a module's `forward`. It plans on first use, and again whenever the module has changed."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._planned: tuple[list[Any], list[Any], object, Plan | None] | None = None
        vars(module)["_replicate_for_data_parallel"] = self.replicate

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module, "_planned": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FusedForward.__init__(self, state["module"])

    def replicate(self) -> nn.Module:
        """nn.DataParallel's copy of the module. It lives for one call, too briefly for a plan, so it is not fused."""
        replicate: Callable[[nn.Module], nn.Module] = type(self.module)._replicate_for_data_parallel
        replica = replicate(self.module)
        del vars(replica)["_replicate_for_data_parallel"]
        if vars(replica).get("forward") is self:
            del replica.forward
        return replica

    def plan(self) -> Plan | None:
        autocast = torch.is_autocast_enabled("cuda"), torch.is_autocast_enabled("cpu")
        if self._planned is not None:
            states, snapshots, planned_under, plan = self._planned
            try:
                if states == snapshots and autocast == planned_under:
                    return plan
            except (RuntimeError, ValueError):  # An attribute that is an array has been replaced.
                pass
        try:
            plan, watched = Plan(self.module), list(self.module.modules())
        except Untraceable:
            plan, watched = None, []
        states = [vars(module) for module in watched]
        nested, copies = nested_settings(self.module) if plan else ([], [])
        self._planned = [*states, *nested], [*map(snapshot, states), *copies], autocast, plan
        return plan

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        infers = not (module.training or torch.is_grad_enabled()) and may_fuse()
        if infers and len(args) == 1 and not kwargs and type(args[0]) is SparseConvTensor and args[0].indices.shape[0]:
            plan = self.plan()
            if plan is not None:
                return plan(args[0])
        return type(module).forward(module, *args, **kwargs)


def fuse(model: Model) -> Model:
    """Makes each convolution's kernel apply the batch norm, residual and activation that follow it. Works in place.

    It takes effect in eval mode without gradients. Modules, weights and `state_dict` stay as they are, so the model can
    still be trained, cast and saved. `folded` tells what it found.
    """
    check.instance("model", model, nn.Module, "a torch.nn.Module")
    for module in model.modules():
        has_convolutions = any(isinstance(each, SparseConvolution) for each in module.modules())
        is_patched = "forward" in vars(module) and not isinstance(module.forward, FusedForward)
        if has_convolutions and is_open(module) and not is_patched:
            module.forward = FusedForward(module)
    return model


def _folds(module: nn.Module) -> Iterator[tuple[nn.Module, tuple[str, ...]]]:
    forward = vars(module).get("forward")
    if isinstance(forward, FusedForward) and not module.training and (plan := forward.plan()):
        yield from ((fold.conv, fold.parts()) for fold in plan.folded)
        return
    for child in module.children():
        yield from _folds(child)
    children = list(module) if isinstance(module, SparseSequential) else []
    for place, child in enumerate(children):
        if is_plain(child, SparseConvolution):
            tail, count = tail_among(child, children[place + 1 :])
            yield child, ("norm", "activation")[: count if isinstance(tail, Tail) else 0]


def folded(model: nn.Module) -> dict[str, tuple[str, ...]]:
    """For each convolution's name, which of "norm", "residual" and "activation" its kernel applies in inference."""
    check.instance("model", model, nn.Module, "a torch.nn.Module")
    with torch.no_grad():
        parts = dict(_folds(model))
    return {name: parts.get(each, ()) for name, each in model.named_modules() if isinstance(each, SparseConvolution)}
