"""Flags and YAML files into workloads, and workloads to and from the runtime's problems."""

import argparse

import pytest
from hilt.bench.shapes import sizes
from hilt.profile.distributions import parse_distribution
from hilt.profile.fields import PARSERS, expand
from hilt.profile.operands import PAIRS
from hilt.profile.problems import expected_problems, workload_of
from hilt.profile.workload_file import read_workloads

import torch

FILE = """\
# Two layers.
- &layer
  operation: scaled_mm
  A: fp8_block
  m: [1, 16:48:16]
  n: 010
  k: 512
- <<: *layer
  m: 7
- gemm m=64 n=4096 k=512 a=bf16 b=e2m1 scales=nv accumulation=accurate
"""


def workloads(**flags):
    return [str(each) for each in expand({name: PARSERS[name](text) for name, text in flags.items()})]


def read(tmp_path, content, **overrides):
    (path := tmp_path / "w.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_workloads(path, overrides)


def test_sizes():
    assert sizes("1, 128:512:128,3:4,256") == [1, 128, 256, 384, 512, 3, 4]
    for text in ("8:4", "1:8:0", "1:2:3:4", "1:1000000", "1.5", ""):
        with pytest.raises(argparse.ArgumentTypeError):
            sizes(text)


def test_types_choose_the_operation_and_each_other():
    assert workloads() == ["1024 x 1024 x 1024, gemm A=bf16:row B=bf16:column D=bf16:row"]
    assert workloads(a="F16:column", c="f32:column", beta="2")[0].endswith(
        "gemm A=f16:column B=f16:column C=f32:column D=f32:column beta=2.0"
    )
    assert "scaled_mm A=fp8_block:row B=fp8_block2d:column" in workloads(a="fp8_block")[0]
    assert "linear A=f16:row B=mxfp4:column D=f16:row" in workloads(a="f16", b="mxfp4")[0]
    assert "D=s32" in workloads(a="int8")[0] and "scaled_mm" in workloads(fast_accum="true")[0]
    assert len(workloads(operation="gemm", a="*:*", b="*:*")) == 20
    assert len(workloads(a="e4m3", fast_accum="true,false", m="1:3", weights="llama3-70b")) == 24


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"a": "f17"}, "no type 'f17'"),
        ({"a": "f16:diagonal"}, "no layout"),
        ({"operation": "gemm", "a": "f16", "b": "bf16"}, "cannot multiply"),
        ({"operation": "gemm", "a": "e4m3"}, "scaled_mm can"),
        ({"operation": "linear", "alpha": "2"}, "alpha is for gemm"),
        ({"a": "s8", "b": "s8", "beta": "0.5"}, "integers"),
        ({"a": "e4m3:column"}, "only gemm takes every layout"),
        ({"a": "e4m3", "swiglu": "true", "n": "7"}, "even"),
        ({"alpha": "nan"}, "finite"),
        ({"weights": "8x8", "n": "8"}, "cannot be given too"),
        ({"m": "1:999", "n": "1:999", "k": "1:999"}, "at most 100000"),
    ],
)
def test_what_cannot_run_is_refused(flags, cause):
    with pytest.raises(argparse.ArgumentTypeError, match=cause):
        workloads(**flags)


def test_a_problem_leads_back_to_a_workload_that_has_it():
    extras = [{}, {"swiglu": [True]}, {"fast_accum": [True]}, {"beta": [1.0]}, {"batch_count": [3]}]
    extras += [{"d": PARSERS["d"]("f32")}, {"a": PARSERS["a"]("*:*"), "b": PARSERS["b"]("*:*")}, {"n": [100]}]
    for extra in extras:
        for workload in expand({"m": [100], **extra}, every_type=True):
            problem = expected_problems(workload)[0]
            assert expected_problems(workload_of(problem))[0] == problem
    assert {each.operation for each in expand({}, every_type=True)} == PAIRS.keys()


def test_a_file(tmp_path):
    found = read(tmp_path, FILE)
    assert [(each.m, each.n) for each in found] == [(1, 10), (16, 10), (32, 10), (48, 10), (7, 10), (64, 4096)]
    assert (found[4].b.type, found[5].operation, found[5].b.type) == ("fp8_block2d", "linear", "nvfp4")
    assert [each.m for each in read(tmp_path, FILE, m=[5])] == [5, 5]
    assert {each.k for each in read(tmp_path, FILE, weights=[(8, 16)])} == {16}
    under_a_key = "workloads:\n" + FILE
    for same in ("\ufeff" + FILE.replace("\n", "\r\n"), FILE.encode("utf-16"), under_a_key, f"{FILE}---\n{FILE}"):
        assert read(tmp_path, same) == found


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("- m: 1\n  rows: 2", r"w.yaml:2: there is no key 'rows'"),
        ("- m: 1\n  m: 2", r"w.yaml:2: m is given twice"),
        ("- m: 1\n- n: many", r"w.yaml:2: n: 'many' is not"),
        ("- m:\n", r"w.yaml:1: m must be a value"),
        ("- m: 1\n- {A: s8, alpha: 0.5, B: s8}", r"w.yaml:2: alpha and beta"),
        ("- m: 1\n\tn: 2", r"w.yaml:2: "),
        ("- m:\xa01\n  n: 2", "non-breaking spaces"),
        ("- gemm m=1", r"w.yaml:1: the problem has no n"),
        ("- 4096", r"w.yaml:1: a workload must be a mapping"),
        ("# nothing", "no workloads"),
        ("- &a {<<: *a}", "too deeply"),
        (b"- m: 1 # caf\xe9", "UTF-8"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(argparse.ArgumentTypeError, match=message):
        read(tmp_path, content)


def test_distributions():
    def sample(text, seed=0):
        return parse_distribution(text).sample((40, 50), torch.Generator().manual_seed(seed))

    assert sample("uniform,min:0,max:3,scale:0").unique().tolist() == [0, 1, 2, 3]
    assert sample("gaussian,mean:5,stddev:0.1").mean() == pytest.approx(5, abs=0.02)
    assert sample("sequential,start:1,delta:2")[1, 0] == 101 and sample("identity").equal(torch.eye(40, 50))
    assert sample("gaussian").equal(sample("gaussian")) and not sample("gaussian").equal(sample("gaussian", 1))
    for text in ("poisson", "uniform,mean:1", "uniform,min:2,max:1", "gaussian,stddev"):
        with pytest.raises(argparse.ArgumentTypeError):
            parse_distribution(text)
