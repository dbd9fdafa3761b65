"""fuse: what it folds, what it must leave, and what keeps working on a fused model."""

import copy
import io
import operator
import random
import types

import hilt.spconv as spconv
import pytest
from helpers import LAYOUTS, assert_same
from hilt.bench.sparse_networks import networks
from sparse_helpers import DTYPES, output_and_gradients, sparse_input, with_integers, with_statistics
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import torch
from torch import nn

ALL = ("norm", "residual", "activation")


class Block(spconv.SparseModule):
    """Its forward pass is a function of its layers and its input."""

    def __init__(self, function, channels=32, kernel=3, groups=1, activation=None):
        super().__init__()
        self.function, self.scale = function, 2.0
        self.conv, self.other = (
            spconv.SubMConv3d(channels, channels, kernel, groups=groups, indice_key="k") for _ in range(2)
        )
        self.norm, self.other_norm = nn.BatchNorm1d(channels), nn.SyncBatchNorm(channels)
        self.activation, self.linear = activation or nn.ReLU(inplace=True), nn.Linear(channels, channels)
        self.gamma = nn.Parameter(torch.rand(channels))

    def forward(self, x):
        return self.function(self, x)

    def normalized(self, x):
        y = self.conv(x)
        return y.replace_feature(self.norm(y.features))


def usual(m, x):
    y = m.normalized(x)
    return y.replace_feature(m.activation(y.features + x.features))


def as_in_detectors(m, x):
    def replace(out, features):
        assert "replace_feature" in out.__dir__() and isinstance(features, torch.Tensor) and features.dim() == 2
        return out.replace_feature(features)

    y = m.normalized(x)
    shortcut = m.other(x) if isinstance(x, spconv.SparseConvTensor) else None
    y = replace(y, y.features + m.other_norm(shortcut.features))
    return replace(y, F.relu(y.features, inplace=True))


def in_place(m, x):
    features = m.normalized(x).features
    features += m.linear(x.features)
    return x.replace_feature(features.relu_())


def reused(m, x):
    y = m.conv(x)
    return y.replace_feature(torch.cat([m.norm(y.features).relu(), y.features], dim=1))


def read_after_an_in_place_step(m, x):
    y = m.normalized(x)
    m.activation(y.features)
    return y


def input_changes_before_the_sum(m, x):
    y = m.normalized(x)
    return y + m.activation(x.features)


def sum_overwrites_the_input(m, x):
    x.features.add_(m.normalized(x).features)
    return x


def stores(m, x):
    m.last = m.normalized(x)
    return m.last


PASSES = [
    (usual, ALL, ()),
    (as_in_detectors, ("norm",), ALL),
    (in_place, ALL, ()),
    (lambda m, x: F.silu(m.conv(x, add_input=x).features), ("residual", "activation"), ()),
    (lambda m, x: m.other(x + m.normalized(x)), ("norm", "residual"), ()),
    (lambda m, x: F.leaky_relu(m.normalized(x).features, 0.2) + x.features, ("norm", "activation"), ()),
    (lambda m, x: m.norm(m.conv(x).features.relu()), ("activation",), ()),
    (lambda m, x: F.gelu(m.normalized(x).features, approximate="tanh"), ("norm",), ()),
    (lambda m, x: torch.add(m.normalized(x).features, x.features, alpha=3), ("norm",), ()),
    (lambda m, x: (1 - m.normalized(x).features * m.scale + 1).relu(), (), ()),
    (lambda m, x: (m.normalized(x).features * m.scale + 1).relu(), ("norm",), ()),
    (lambda m, x: operator.add(*[m.normalized(x).features] * 2), ("norm",), ()),
    (reused, (), ()),
    (read_after_an_in_place_step, ("norm",), ()),
    (input_changes_before_the_sum, ("norm",), ()),
    (sum_overwrites_the_input, ("norm",), ()),
    (stores, (), ()),
    (lambda m, x: m.normalized(x).features * m.gamma.exp(), (), ()),
    (lambda m, x: usual(m, x) if x.features.shape[0] > 100 else x, (), ()),
    (lambda m, x: usual(m, x) if hasattr(x, "indices") else x, (), ()),
]


def features(y):
    return getattr(y, "features", y)


@torch.no_grad()
def assert_same_function(fused, plain, x, tolerance=1e-5):
    got, wanted = (features(net(x.replace_feature(x.features.clone()))) for net in (fused, plain))
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance)


def pair(net, device="cpu", dtype=torch.float32):
    plain = with_statistics(net, device, dtype)
    return spconv.fuse(copy.deepcopy(plain)), plain


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.__name__.split(".")[0])
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize(("function", "parts", "other_parts"), PASSES)
def test_a_forward_pass_folds_where_that_cannot_change_it(function, parts, other_parts, device):
    fused, plain = pair(Block(function), device)
    assert spconv.folded(fused) == {"conv": parts, "other": other_parts}
    assert_same_function(fused, plain, sparse_input(32, device))


@torch.no_grad()
def test_a_residual_block_is_one_op(device):
    fused, x = pair(Block(usual), device)[0], sparse_input(32, device)
    x = fused(x)
    with Ops() as ops:
        fused(x)
    assert ops.names == ["sparse_conv"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("channels", "kernel", "groups"), [(16, 3, 1), (96, 3, 1), (7, 3, 1), (40, 1, 1), (64, 3, 2), (8, 3, 8)]
)
@torch.no_grad()
def test_activations_round_once_and_keep_nan(channels, kernel, groups, dtype, device):
    x = sparse_input(channels, device, dtype, count=150)
    x.features[0, 0] = torch.nan
    for activation in (nn.ReLU(), nn.LeakyReLU(0.25), nn.GELU(), nn.SiLU()):
        fused, plain = pair(Block(usual, channels, kernel, groups, activation), device, dtype)
        expected = plain.double()(x.replace_feature(x.features.double())).features
        assert spconv.folded(fused)["conv"] == ALL
        torch.testing.assert_close(fused(x).features, expected.to(dtype), equal_nan=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@torch.no_grad()
def test_a_residual_of_any_layout(layout, device):
    block = with_integers(Block(lambda m, x: m.conv(x) + x), device, torch.float16).eval()
    x = sparse_input(32, device, torch.float16)
    expected = block.conv(x).features + x.features
    assert_same(spconv.fuse(block)(x.replace_feature(LAYOUTS[layout](x.features))).features, expected)


def test_a_residual_of_another_dtype_or_shape_is_added_separately(device):
    fused, plain = pair(Block(usual), device)
    with torch.autocast(device, torch.bfloat16):
        assert_same_function(fused, plain, sparse_input(32, device), 0.05)
    block = Block(lambda m, x: (m.conv(x).features + m.linear(x.features)).relu())
    block.linear = nn.Linear(32, 1)
    assert_same_function(*pair(block, device), sparse_input(32, device))


def test_an_inverse_layer_takes_the_residual_of_its_finer_grid(device):
    block = Block(lambda m, x: m.other(m.conv(x)) + x)
    block.conv, block.other = (
        spconv.SparseConv3d(32, 8, 2, 2, indice_key="d"),
        spconv.SparseInverseConv3d(8, 32, 2, "d"),
    )
    fused, plain = pair(block, device)
    assert_same_function(fused, plain, sparse_input(32, device))
    x = sparse_input(32, device)
    with torch.no_grad(), Ops() as ops:
        fused(x)
    assert "add" not in ops.names[ops.names.index("sparse_conv") :]


@pytest.mark.parametrize(("name", "residuals"), [("UNet", 16), ("backbone", 8)])
def test_whole_networks(name, residuals, device):
    fused, plain = pair(networks(spconv)[name](), device)
    parts = list(spconv.folded(fused).values())
    assert parts.count(ALL) == residuals and set(parts) == {ALL, ("norm", "activation")}
    assert_same_function(fused, plain, sparse_input(4, device, count=60, shape=(32, 16, 16)), 1e-4)


def test_the_parts_of_an_untraceable_model_are_still_folded():
    layers = (spconv.SubMConv3d(32, 32, 3), spconv.SparseBatchNorm(32), nn.GELU(), Block(usual), spconv.ToDense())
    fused, plain = pair(spconv.SparseSequential(*layers))
    assert spconv.folded(fused) == {"0": ("norm", "activation"), "3.conv": ALL, "3.other": ()}
    assert_same_function(fused, plain, sparse_input(32, "cpu"))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.load_state_dict({name: value + 1 for name, value in m.state_dict().items()}, assign=True),
        lambda m: setattr(m, "activation", nn.Tanh()),
        lambda m: setattr(m.activation, "negative_slope", 0.5),
        lambda m: setattr(m, "function", in_place),
        lambda m: m.norm.train(),
        lambda m: m.norm._buffers.update(running_mean=None, running_var=None),
        lambda m: m.norm.register_forward_hook(lambda _, args, out: out * 2),
        lambda m: m.conv.register_forward_pre_hook(lambda _, args: args[0].minus()),
        lambda m: m.train(),
    ],
)
def test_a_fused_model_follows_changes(change):
    (fused, plain), x = pair(Block(usual, activation=nn.LeakyReLU())), sparse_input(32, "cpu")
    assert_same_function(fused, plain, x)
    change(fused), change(plain)
    assert_same_function(fused, plain, x, 1e-3)


def test_a_fused_model_can_be_trained_cast_copied_saved_and_compiled():
    (fused, plain), x = pair(spconv.SparseSequential(networks(spconv)["backbone"]()[0])), sparse_input(4, "cpu")
    assert_same_function(fused, plain, x)
    assert list(fused.state_dict()) == list(plain.state_dict())
    torch.testing.assert_close(output_and_gradients(fused, x), output_and_gradients(plain, x))
    torch.save(fused, file := io.BytesIO())
    copies = [copy.deepcopy(fused), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    fused[0][0].weight.data.zero_()
    for each in copies:
        assert_same_function(each, plain, x)
    assert_same_function(copies[0].double(), copy.deepcopy(plain).double(), x.replace_feature(x.features.double()))
    torch.compiler.reset()
    with torch.no_grad():
        x.indice_dict = plain(x).indice_dict
    assert_same_function(torch.compile(copies[1], backend="eager", fullgraph=True), plain, x)


@pytest.mark.parametrize("copied", [False, True])
def test_a_replica_for_data_parallel_uses_its_own_layers(copied, device):
    (fused, _), (_, other) = pair(Block(usual), device), pair(Block(usual), device)
    fused, x = copy.deepcopy(fused) if copied else fused, sparse_input(32, device)
    replica = nn.parallel.replicate(fused, [0])[0] if device == "cuda" else fused._replicate_for_data_parallel()
    replica._modules.update(other._modules)
    assert_same_function(replica, other, x)
    assert spconv.folded(fused)["conv"] == ALL


def test_no_voxels_and_bad_input(device):
    fused, plain = pair(Block(usual), device)
    assert_same_function(fused, plain, sparse_input(32, device, count=0))
    with torch.no_grad(), pytest.raises(ValueError, match="in_channels"):
        fused(sparse_input(5, device))
    with pytest.raises(TypeError, match="model is of type dict"):
        spconv.fuse({})


def configured(m, x):
    return usual(m, x).features * m.config.gains["output"]


def counted(m, x):
    m.config.gains["output"] += 1
    return usual(m, x).features


def without_autocast(m, x):
    with torch.autocast("cpu", enabled=False):
        return usual(m, x).features


def asks_about_autocast(m, x):
    return usual(m, x).features * (2 if torch.is_autocast_enabled("cpu") else 1)


def forgiving(m, x):
    try:
        gain = float(x.features.max())
    except Exception:
        gain = 0
    return usual(m, x).features * gain


def drawing(m, x):
    return usual(m, x).features * random.uniform(1, 9)


@pytest.mark.parametrize("function", [configured, counted, without_autocast, asks_about_autocast, forgiving, drawing])
@torch.no_grad()
def test_a_plan_does_not_freeze_what_can_change(function):
    plain = Block(function).eval()
    plain.config = types.SimpleNamespace(gains={"output": 1})
    fused = spconv.fuse(copy.deepcopy(plain))
    x = spconv.SparseConvTensor(torch.randn(9, 32), torch.arange(9).int()[:, None] * torch.eye(4).int()[3], [9] * 3, 1)
    for gain, autocast in ((3, False), (4, True)):
        outputs = []
        for model in (fused, plain):
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                model(x)
                model.config.gains["output"] = gain
                random.seed(gain)
                outputs.append(model(x))
        tolerance = 0.05 if autocast and function is not without_autocast else 1e-4
        torch.testing.assert_close(*outputs, rtol=tolerance, atol=tolerance)
        assert fused.config == plain.config
    assert (spconv.folded(fused)["conv"] == ALL) == (function in (configured, asks_about_autocast))
