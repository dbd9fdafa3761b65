"""Reads the installed libraries with binutils and cuobjdump, so that code for absent GPUs is checked too."""

import functools
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import hilt
import pytest
from hilt import _native

from generator.targets import TARGETS

if not _native.available():
    pytest.skip("needs hilt's native libraries", allow_module_level=True)

FOLDER = _native.libraries().folder
RUNTIME = FOLDER / "libhilt.so"
BINDING = FOLDER / "hilt" / "libhilt_torch.so"
PACKS = {target: FOLDER / "hilt" / f"libhilt_sm{target}.so" for target in hilt.kernels.installed_targets()}
HEADERS = Path(__file__).parents[2] / "src" / "include" / "hilt"
SYSTEM_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|ld-linux[-\w]*)\.so")

every_library = pytest.mark.parametrize("library", [RUNTIME, BINDING, *PACKS.values()], ids=lambda path: path.stem)
every_pack = pytest.mark.parametrize("target", PACKS)


def run(program, *args):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return subprocess.run([program, *args], capture_output=True, text=True, check=True).stdout


def symbols(library, which):
    """Pairs of nm's type letter and the demangled name."""
    return [line[17:].split(" ", 1) for line in run("nm", "--dynamic", "--demangle", which, library).splitlines()]


@functools.cache
def machine_code(target):
    """Maps each kernel's symbol to the set of its instructions, each with and without its modifiers."""
    kernels = defaultdict(set)
    for function in run("cuobjdump", "--dump-sass", PACKS[target]).split("Function : ")[1:]:
        found = set(re.findall(r"\*/\s+(?:@!?\w+ )?([A-Z][\w.]+)", function))
        kernels[function.split()[0]] |= found | {each.partition(".")[0] for each in found}
    return {symbol: instructions for symbol, instructions in kernels.items() if "kernel_entry" in symbol}


def family_of(symbol):
    return "sm" + re.search(r"6FamilyE(\d+)E", symbol)[1]


def tensor_core_instructions(symbol, target):
    if re.search(r"ConfigILNS_5DTypeE4E.*?Lb0EEE", symbol):  # fp32 that is not rounded to TF32.
        return {"FFMA"}
    family = family_of(symbol)
    kind = {"2": "H", "3": "H", "4": "H", "8": "I"}.get(re.search(r"DTypeE(\d+)E", symbol)[1], "Q")  # By a's DType.
    if family == "sm90":
        a, b, tile_m = map(int, re.search(r"ConfigILNS_5DTypeE(\d+)EL\w+?_(\d+)EL\w+?ELi(\d+)E", symbol).groups())
        slices = kind == "H" and a != b and tile_m <= (32 if b == 10 else 16)  # As Traits::slices() in gemm/op.hpp.
        return {"HMMA" if slices else f"{kind}GMMA", "UTMALDG"}
    if kind == "I":
        return {"IMMA"}
    if family in ("sm100", "sm120"):
        return {"UTMALDG", "UTMASTG"}  # The product's instruction depends on the format.
    # Elsewhere ptxas lowers the FP8 mma instruction to conversions and 16-bit products.
    return {"QMMA"} if family == "sm89" and target in (89, 120) else {"HMMA"}


@every_pack
def test_pack_holds_machine_code_for_its_target_alone(target):
    listing = run("cuobjdump", "--list-elf", PACKS[target])
    assert set(re.findall(r"\.sm_(\d+)[af]?\.cubin", listing)) == {str(target)}


@every_pack
def test_only_the_newest_target_carries_ptx(target):
    assert (".ptx" in run("cuobjdump", "--list-ptx", PACKS[target])) == (target == max(TARGETS))


@every_pack
def test_every_listed_kernel_has_machine_code(target):
    listed = hilt.kernels.in_pack(target)
    assert set(map(hilt.kernels.family_of, listed)) == set(TARGETS[target].families)
    assert len(machine_code(target)) >= len(set(listed) - {"sm80_sparse_sort_keys"})  # That one launches CUB's.
    assert "DeviceRadixSort" in run("cuobjdump", "--list-text", PACKS[target])


@every_pack
def test_kernels_that_ask_for_all_shared_memory_declare_none(target):
    """The sum would pass 99 KB, which an H100 would not reveal."""
    sizes = dict(
        re.findall(r"Function (\w+):\s.*SHARED:(\d+)", run("cuobjdump", "--dump-resource-usage", PACKS[target]))
    )
    asking = {int(size) for symbol, size in sizes.items() if re.search(r"4gemm\d+\w+?Gemm|Tiled(Rows|Pairs)", symbol)}
    assert asking and asking <= {0, 1024 if target >= 90 else 0}  # From 9.0 on, the count has the driver's own KB.


@every_pack
def test_gemms_use_tensor_cores(target):
    gemms = {symbol: code for symbol, code in machine_code(target).items() if re.search(r"4gemm\d+\w+?Gemm", symbol)}
    assert set(map(family_of, gemms)) == set(TARGETS[target].families)
    for symbol, instructions in gemms.items():
        assert tensor_core_instructions(symbol, target) <= instructions, symbol


# By the DType and Blocks in a kernel's symbol: sm100's instruction, for one block or a pair, and sm120's.
BLACKWELL_PRODUCTS = {
    (0, 0): ("UTCQMMA{}", "QMMA.16832.F32.E4M3.E4M3"),
    (0, 3): ("UTCQMMA{}", "QMMA.SF.16832.F32.E4M3.E4M3.E8"),
    (10, 3): ("UTCOMMA{}", "OMMA.SF.16864.F32.E2M1.E2M1.E8"),
    (10, 4): ("UTCOMMA{}.4X", "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X"),
}


@pytest.mark.parametrize("target", [target for target in PACKS if target >= 100])
def test_blackwell_multiplies_each_format_natively(target):
    formats = set()
    for symbol, instructions in machine_code(target).items():
        if found := re.search(r"CollectiveGemm.*?DTypeE(\d+)E.*?BlocksE(\d)ELi(\d+)E", symbol):
            dtype, blocks, tile_m = map(int, found.groups())
            formats.add((dtype, blocks))
            sm100, sm120 = BLACKWELL_PRODUCTS[dtype, blocks]
            if family_of(symbol) == "sm120":
                assert sm120 in instructions, symbol
            else:
                assert {sm100.format(".2CTA" if tile_m == 256 else ""), "LDTM"} <= instructions, symbol
                assert ("UTCCP" in instructions) == bool(blocks), symbol  # Copies scales to tensor memory.
    assert formats == BLACKWELL_PRODUCTS.keys()


@every_pack
def test_ptx_holds_only_portable_families(target):
    virtual = set(re.findall(r"^\.target (\w+)", run("cuobjdump", "--dump-ptx", PACKS[target]), re.MULTILINE))
    assert virtual == ({"sm_80", "sm_89"} if TARGETS[target].ptx else set())


@every_library
def test_links_neither_the_driver_nor_the_toolkit(library):
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "--dynamic", library))
    others = {name for name in needed if not SYSTEM_LIBRARY.match(name)}
    assert others == ({"libhilt.so", "libtorch_cpu.so"} if library == BINDING else set())


@every_library
def test_imports_only_the_stable_abi(library):
    imports = [name for kind, name in symbols(library, "--undefined-only") if kind == "U"]
    others = [name for name in imports if not re.search(r"@(GLIBC|GLIBCXX|CXXABI|GCC)_", name)]
    assert [name for name in others if not name.startswith(("aoti_torch_", "hilt::"))] == []


@every_library
def test_conda_build_loads_on_older_systems(library):
    if not (FOLDER.parent / "conda-meta").is_dir():
        pytest.skip("only conda packages are built for other machines")
    versions = re.findall(r"@(GLIBC|GLIBCXX)_([\d.]+)", run("nm", "--dynamic", "--undefined-only", library))
    newest = {"GLIBC": [2, 28], "GLIBCXX": [3, 4, 30]}
    assert [(name, text) for name, text in versions if list(map(int, text.split("."))) > newest[name]] == []


def test_runtime_exports_only_its_public_api():
    headers = "".join(path.read_text() for path in HEADERS.iterdir())
    declared = set(re.findall(r"^HILT_API [^(;]*?(\w+)\(", headers, re.MULTILINE))
    classes = set(re.findall(r"(?:class|struct) HILT_API (\w+)", headers))
    exported = {
        re.sub(r"^(typeinfo .*)?hilt::|(\(|::|\[).*", "", name) for _, name in symbols(RUNTIME, "--defined-only")
    }
    assert exported - classes == declared


def test_binding_exports_only_its_entry_points():
    assert {name for _, name in symbols(BINDING, "--defined-only")} == {"hilt_binding_build_id", "hilt_register_ops"}


@every_pack
def test_pack_exports_only_its_table(target):
    assert [name for _, name in symbols(PACKS[target], "--defined-only")] == ["hilt_kernel_pack"]


@every_pack
def test_the_written_list_is_what_the_pack_holds(target):
    listing = FOLDER.parent / "share" / "hilt" / f"kernels-sm{target}.txt"
    heading, *names = listing.read_text().splitlines()
    assert _native.libraries().build_id in heading
    assert names == sorted(hilt.kernels.in_pack(target))


def test_licences_are_installed():
    if (FOLDER.parent / "CMakeCache.txt").exists():
        pytest.skip("these libraries are in a build tree")
    licences = FOLDER.parent / "share" / "licenses" / "hilt"
    assert "Apache License" in (licences / "LICENSE").read_text()
    assert re.fullmatch(r"Copyright .*NVIDIA.*SUCH DAMAGE\.\n", (licences / "LICENSE.cutlass").read_text(), re.DOTALL)
