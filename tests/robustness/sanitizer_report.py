"""Sums up what every_kernel.py, HILT_LOG and compute-sanitizer print. Fails on any finding but one kind."""

import re
import sys
from collections import defaultdict

# initcheck does not see TMA's stores, so it blames whatever reads the output of a kernel that uses them.
STORES_BY_TMA = r"_gemm_.*_(persistent_|collective_|split_\d{3}x)"
READ_BACK = r"Uninitialized .*( by cudaMemcpy source|kernel_entry<hilt::gemm::SumParts<)"
NOT_A_FINDING = r"=+ (COMPUTE-SANITIZER|\w+ SUMMARY|Target application|Error: process|Warning: Error buffer overflow)"


class Log:
    def __init__(self, lines):
        self.said, self.launched, self.other = defaultdict(list), set(), []
        self.findings = defaultdict(list)  # By the kernel that was asked for. Each is a list of lines.
        running, finding = "before the first kernel", []
        for line in map(str.rstrip, lines):
            if event := re.match(r"(listed|running|right): (\S+)", line):
                self.said[event[1]].append(event[2])
                running = event[2] if event[1] == "running" else running
            elif launch := re.match(r"hilt: (\S+) on GPU", line):
                self.launched |= {launch[1]} & {running}
            elif re.match(r"=+ \S", line):
                finding = [line]
                if not re.match(NOT_A_FINDING, line):
                    self.findings[running].append(finding)
            elif line.startswith("="):
                finding.append(line)
            elif running != "control":  # It may end the process with a long message.
                self.other.append(line)


def follows_tma(name, finding):
    return bool(re.search(STORES_BY_TMA, name) and re.search(READ_BACK, " ".join(finding)))


def summarize(lines):
    """Returns the report and whether all is well."""
    log, excused, faults = Log(lines), 0, []
    if "control" in log.said["running"] and not log.findings.pop("control", None):
        faults.append("The tool missed a deliberate fault.")
    for name, findings in log.findings.items():
        real = next((finding for finding in findings if not follows_tma(name, finding)), None)
        faults += [f"{name}:", *real] if real else []
        excused += not real
    covered, listed = log.launched & set(log.said["right"]), log.said["listed"]
    faults += [f"not covered: {name}" for name in listed if name not in covered]
    counts = [f"initcheck missed TMA's stores in the problems of {excused} kernels."] if excused else []
    clean = covered - set(log.findings)
    total = f"{len(covered)} of {len(listed)} kernels ran and were right, {len(clean)} without a finding."
    return "\n".join([*log.other, *faults, *counts, total]), bool(covered) and not faults


if __name__ == "__main__":
    text, is_well = summarize(sys.stdin)
    print(text)
    sys.exit(not is_well)
