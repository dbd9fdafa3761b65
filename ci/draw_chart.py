"""Draws docs/speed.svg from the README's table of speedups. Run it after changing that table."""

import html
import math
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
CHART = ROOT / "docs/speed.svg"
WIDTH, ROW, TOP = 860, 22, 58
PEER, BARS = 330, (580, 805)  # Where the second column starts, and the span of the longest bars.

# The chart has its own background, so it stays legible where the page's theme differs from the browser's.
STYLE = """<style>
text { font: 13px Helvetica, Arial, sans-serif; fill: #1f2328 }
.page { fill: #fff } .stripe { fill: #f3f5f7 } .faint { fill: #59636e } .win { fill: #0072b2 } .loss { fill: #d55e00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117 } .stripe { fill: #171c24 } .faint { fill: #9aa4af }
  .win { fill: #56b4e9 } .loss { fill: #f08c3c }
}
</style>"""


def speedups() -> list[tuple[str, str, str]]:
    """The work, the peer and the ratio."""
    table = (ROOT / "README.md").read_text().partition("| Mean speedup |")[2].partition("\n\n")[0]
    rows = []
    for line in table.splitlines()[2:]:
        if not (cells := re.fullmatch(r"\| (.+) \| (.+) \| ([\d.]+)x \|", line.replace("`", ""))):
            raise ValueError(f"a row of the README's table must be '| work | peer | 1.23x |', but one is {line!r}")
        rows.append((cells[1], cells[2], cells[3]))
    return rows


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{attributes}>{html.escape(words)}</text>'


def box(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}"/>'


def draw(rows: list[tuple[str, str, str]]) -> str:
    """Bars start at 1x on a logarithmic scale, so that half the speed is as long as twice the speed."""
    logs = [math.log(float(ratio)) for _, _, ratio in rows]
    least, most = min(0, *logs), max(0, *logs)
    unit = (BARS[1] - BARS[0]) / (most - least)
    level, height = BARS[0] - least * unit, TOP + ROW * len(rows) + 10
    parts = [
        box("page", 0, 0, WIDTH, height),
        text(12, 22, "hilt's speed over its peer's on an H100, geometric mean", ' style="font-weight: bold"'),
        text(12, TOP - 8, "Work", ' class="faint"'),
        text(PEER, TOP - 8, "Peer", ' class="faint"'),
        text(level - 8, TOP - 8, "slower", ' class="loss" text-anchor="end"'),
        text(level + 8, TOP - 8, "faster (log scale)", ' class="win"'),
    ]
    for index, ((work, peer, ratio), log) in enumerate(zip(rows, logs, strict=True)):
        y, end = TOP + ROW * index, level + log * unit
        parts += [box("stripe", 0, y, WIDTH, ROW)] * (index % 2 == 0)
        parts += [text(12, y + 15, work), text(PEER, y + 15, peer, ' class="faint"')]
        parts.append(box("loss" if log < 0 else "win", min(level, end), y + 4, abs(log) * unit, ROW - 8))
        parts.append(text(max(level, end) + 6, y + 15, f"{ratio}x"))
    parts.append(box("faint", level - 0.5, TOP - 20, 1, ROW * len(rows) + 20))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">'
    return "\n".join([opening, STYLE, *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(speedups()))
