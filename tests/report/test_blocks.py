import math

import pandas as pd
import pytest

from prefixlab.base import units
from prefixlab.report.blocks import to_csv
from prefixlab.report.origins import without_home
from prefixlab.report.run.page import render


@pytest.mark.parametrize(
    ("format_", "value", "expected"),
    [
        (units.usd, 1234.5, "$1,234"),
        (units.usd, -51.7, "−$51.70"),
        (units.usd, 0.000537, "$0.00054"),
        (units.usd, math.nan, "unknown"),
        (units.number, 25.137, "25.1"),
        (units.number, pd.NA, "unknown"),
        (units.compact, 2_010_000_000, "2.01B"),
        (units.percent, 0.993, "99.3%"),
        (units.percent, 0.9999, "over 99.9%"),
        (units.percent, 0.0001, "under 0.1%"),
        (units.percent, 0.85, "85%"),
        (units.duration, 300, "5 min"),
        (units.ms, 9140, "9.14 s"),
    ],
)
def test_numbers_read_well(format_, value, expected):
    assert format_(value) == expected


def test_csv_defuses_formulas_but_not_negative_numbers():
    table = pd.DataFrame({"name": ["=1+1", " @a", "-b", "a,b", None], "usd": [-1.5, 0, 1e-7, 3, math.nan]})
    assert to_csv(table) == "name,usd\n'=1+1,-1.5\n' @a,0\n'-b,1e-07\n\"a,b\",3\n,\n"


def test_the_page_hides_code_and_links_each_chapter():
    cells = [
        {"cell_type": "markdown", "source": "# Why?\n\nFrom $3 to $4."},
        {"cell_type": "code", "source": "secret()", "outputs": [{"data": {"text/html": "<p>Shown</p>"}}]},
    ]
    page = render("<A> & {B}", {"why": {"cells": cells}})
    for expected in ("<h1>&lt;A&gt; &amp; {B}</h1>", '<a href="#why">Why?</a>', "<h2>Why?</h2>", "$3 to $4"):
        assert expected in page
    assert "<p>Shown</p>" in page
    assert "secret" not in page


def test_the_home_folder_is_removed_in_both_spellings(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert without_home("/home/ada/m, -home-ada-app, /home/adam") == "~/m, ~-app, /home/adam"
