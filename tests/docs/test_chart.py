import runpy
from xml.etree import ElementTree

from docs_helpers import ROOT


def test_the_chart_shows_the_readmes_table():
    script = runpy.run_path(ROOT / "ci/draw_chart.py")
    rows, chart = script["speedups"](), script["CHART"].read_text()
    assert chart == script["draw"](rows), "it is stale. Run: python ci/draw_chart.py"
    losses = ElementTree.fromstring(chart).findall("{*}rect[@class='loss']")
    assert len(losses) == sum(float(ratio) < 1 for _, _, ratio in rows)
