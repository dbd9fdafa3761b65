"""hilt profile's modes and reports. The reports are also checked without a GPU, on measurements that are given."""

import csv
import json
from xml.etree import ElementTree

import hilt
import pytest
from hilt import kernels
from hilt.cli import main
from hilt.cli import profile as command
from hilt.profile import products
from hilt.profile.measure import Measurement
from hilt.profile.verdict import GpuLost, Verdict

import torch

needs_sm90 = pytest.mark.skipif(90 not in kernels.installed_targets(), reason="needs the pack for sm_90")
FP8 = ["--A=e4m3", "--B=e4m3", "--n=256", "--k=1024"]


def listed(capsys, *flags):
    assert main(["profile", "--target=90", *flags]) == 0
    return [line.strip() for line in capsys.readouterr().out.splitlines() if line.strip().startswith("sm")]


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@needs_sm90
def test_enumerate_reaches_every_product_kernel(capsys):
    every = {each.name for each in kernels.describe(90) if each.a and "scalar" not in each.name}
    assert {line.split()[0] for line in listed(capsys, "--mode=enumerate")} == every


@needs_sm90
def test_filters(capsys):
    def names(*flags):
        return {line.split()[0] for line in listed(capsys, "--mode=enumerate", *flags)}

    split = names(*FP8, "--kernels=SM90*split")
    assert split == names(*FP8, "--swap_operands=true") and all("e4m3_e4m3_split" in name for name in split)
    assert split - names(*FP8, "--kernels=split", "--ignore-kernels=16x,9?x") >= names(*FP8, "--kernels=split_16")
    assert names(*FP8, "--cta_m=16", "--kernels=sm90") == {"sm90_gemm_e4m3_e4m3_split_16x64"}
    assert all("pairs" in name for name in names("--operation=spconv_wgrad"))
    assert main(["profile", "--mode=enumerate", "--kernels=nonsense"]) == 2


@needs_sm90
def test_sweeps(capsys):
    def plans(*flags):
        return [dict(kernels.Plan.parse(line).options) for line in listed(capsys, "--mode=dry_run", *FP8, *flags)]

    assert [each["split"] for each in plans("--kernels=split_16x", "--split_k_slices=1:4,9")] == [1, 2, 3, 4]
    found = plans("--kernels=persistent_128x128", "--cluster_m=1,2", "--cluster-n=1,2", "--swizzle_size=2,16")
    assert len(found) == 6 and {each["cluster_m"] * each["cluster_n"] for each in found} == {1, 2}
    assert len(plans("--kernels=split_16x", "--sweep")) > 15
    assert main(["profile", "--mode=dry_run", *FP8, "--kernels=persistent", "--split_k_slices=2"]) == 2


@pytest.fixture
def told(monkeypatch):
    """Each workload has a peer at 20 us, a right plan at 10 us and a wrong one. M = 3 and M = 4 end the run."""

    def profile(workload, catalogue, *_):
        first, second = list(catalogue.estimates(catalogue.expected_problem(workload)))[:2]
        sizes = {"nbytes": 4000, "operations": 8000, "floor_us": 5.0, "peer_us": 20.0}
        yield Measurement(workload, "cuBLAS", Verdict("not_verified"), us=20.0, **sizes)
        kernel = catalogue.kernels[first.name]
        yield Measurement(workload, first.name, Verdict("passed"), kernel, first, us=10.0, is_dispatched=True, **sizes)
        if workload.m in (3, 4):
            raise KeyboardInterrupt if workload.m == 3 else GpuLost(second, "illegal address")
        yield Measurement(workload, second.name, Verdict("incorrect", "its result is wrong"), kernel, second)

    monkeypatch.setattr(command, "profile", profile)
    monkeypatch.setattr(command, "select_gpu", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GPU")


@pytest.mark.parametrize(("m", "status", "count"), [("1", 1, 3), ("1,3,5", 130, 5), ("1,4,5", 1, 6)])
def test_reports_keep_what_was_measured(told, tmp_path, capsys, m, status, count):
    name, tags = tmp_path / "report", '--tags=run:=1+1,note:<a "b">'
    reports = [f"--output={name}", f"--junit-output={name}", f"--plot={name}.svg"]
    assert main(["profile", *FP8, f"--m={m}", tags, *reports]) == status
    assert "its result is wrong" in capsys.readouterr().out
    rows = rows_of(tmp_path / "report.scaled_mm.csv")
    expected = {"run": "'=1+1", "note": '<a "b">', "Problem": "1", "Provider": "hilt", "Disposition": "passed"}
    expected |= {"A": "e4m3:row", "Runtime": "0.01", "GB/s": "0.4", "GFLOPs": "0.8", "Roofline": "0.5", "Speedup": "2"}
    assert len(rows) == count and expected.items() <= rows[1].items() and rows[2]["Runtime"] == ""
    suites = ElementTree.parse(tmp_path / "report.junit.xml").getroot()
    assert (suites.get("failures"), suites.get("errors")) == ("1", str(int("4" in m)))
    assert suites.find(".//property[@name='note']").get("value") == '<a "b">'
    assert "roofline" in (tmp_path / "report.svg").read_text()


def test_append(told, tmp_path, capsys):
    path = tmp_path / "r.csv"
    flags = ["profile", *FP8, "--m=1", f"--output={path}"]
    main(flags)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    main([*flags, "--append=true"])
    assert [row["Provider"] for row in rows_of(path)] == ["cuBLAS", "hilt", "hilt"] * 2
    assert main([*flags, "--append", "--tags=a:b"]) == 2 and "other columns" in capsys.readouterr().err
    assert main([*flags, f"--junit-output={tmp_path}/missing/r"]) == 2 and len(rows_of(path)) == 6
    main(flags)
    assert len(rows_of(path)) == 3


def test_profiling_needs_a_gpu(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["profile"]) == 1 and "needs a GPU" in capsys.readouterr().err


@pytest.mark.gpu
def test_every_kernel_is_verified_and_timed_beside_its_peer(tmp_path):
    operations = "--operation=gemm,scaled_mm,linear,gather_gemm_scatter,spconv,spconv_wgrad"
    flags = ["--m=200", "--n=32", "--k=32", "--profiling-iterations=1", "--warmup-iterations=0", "--workspace-count=1"]
    assert main(["profile", operations, *flags, "--kernels=64x64", f"--output={tmp_path}/r.csv"]) == 0
    rows = [row for row in rows_of(tmp_path / "r.csv") if row["Provider"] == "hilt"]
    assert {row["OperationKind"] for row in rows} >= {
        "gemm",
        "scaled_mm",
        "gather_gemm_scatter",
        "spconv",
        "spconv_wgrad",
    }
    assert all(row["Disposition"] == "passed" and float(row["Speedup"]) > 0 < float(row["Roofline"]) for row in rows)


@pytest.mark.gpu
def test_a_wrong_kernel_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(products, "linear", lambda *args, **options: hilt.linear(*args, **options).roll(1, 0))
    flags = ["profile", *FP8, "--m=16", "--kernels=sm80*16x32"]
    assert main(flags) == 1 and "incorrect" in capsys.readouterr().out
    assert main([*flags, "--verification-enabled=false"]) == 0 and "not_verified" in capsys.readouterr().out


@pytest.mark.gpu
def test_bench_reads_a_workload_file(tmp_path, capsys):
    items = "- {A: f16, beta: 1, m: 64}\n- {A: e4m3, m: 64}\n- {operation: gather_gemm_scatter, beta: 1, m: 64}"
    (path := tmp_path / "w.yaml").write_text(items)
    assert main(["bench", f"--workloads={path}", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [len(each["us"]) for each in results] == [2, 2, 2]


@needs_sm90
def test_enumerate_follows_the_accumulation_mode(capsys):
    def has(part, *flags):
        return any(part in line for line in listed(capsys, "--mode=enumerate", *flags))

    assert has("tf32", "--A=tf32", "--accum=f32") and not has("tf32", "--A=f32")
    assert has("_fast", "--A=e4m3") and not has("_fast", "--A=e4m3", "--fast_accum=false")


@needs_sm90
def test_an_empty_pattern_matches_nothing(capsys):
    assert listed(capsys, "--mode=enumerate", "--ignore-kernels=") == listed(capsys, "--mode=enumerate")
    assert not any("sm80" in line for line in listed(capsys, "--mode=enumerate", "--kernels=sm90_*,"))


@pytest.mark.gpu
def test_inputs_that_overflow_are_not_blamed_on_the_kernels(capsys):
    assert main(["profile", "--A=f16", "--m=64", "--n=256", "--k=512", "--dist=sequential"]) == 2
    assert "overflows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tag", "cell"),
    [(text, f"'{text}") for text in ("=A1", "+A1", "-A1", "@SUM(A1)")]
    + [(text, text) for text in ("-1.5", 'a;"b"', "]]><x/>&amp;", "naïve 漢")],
)
def test_tags_stay_text(told, tmp_path, tag, cell):
    main(["profile", *FP8, f"--tags={tag}:{tag}", f"--output={tmp_path}/r.csv", f"--junit-output={tmp_path}/r.xml"])
    assert rows_of(tmp_path / "r.csv")[0][cell] == cell
    assert ElementTree.parse(tmp_path / "r.xml").find(".//property").attrib == {"name": tag, "value": tag}


@pytest.mark.parametrize("tag", ["a\nb", "a\x1bb", "a\udcffb"])
def test_a_tag_that_xml_cannot_hold_is_refused(tag, capsys):
    with pytest.raises(SystemExit):
        main(["profile", f"--tags=note:{tag}"])
    assert "may hold only printable" in capsys.readouterr().err
