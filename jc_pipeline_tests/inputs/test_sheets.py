import pytest

from jc_pipeline.inputs.sheets import open_sheet


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        ("price\n1,5\n2,5\n", ["price"], 2),
        ("Stock\n\nprice\n1,5\n2\n", ["price"], 2),
        ("Report;2024\nid;name;v\n1;a;1,5\n2;b;2,5\n", ["id", "name", "v"], 2),
        ("Exported by,Ann\nDate,2024-01-01\n\nid,name\n1,a\n2,b\n", ["id", "name"], 2),
        ("name,city\n\nAda,London\nBo,Oslo\n", ["name", "city"], 2),
        ("name,n\n\nBo,n/a\n\nCy,3\n", ["name", "n"], 2),
        ("name,n\nAda,1\n\nBo,n/a\nCy,3\n", ["name", "n"], 3),
        ("name,n,note\nAda,?,\nBo,x,y\nCy,3,z\n", ["name", "n", "note"], 3),
        ("Title\ncountry,2020,2021\nNO,1,2\n", ["country", "2020", "2021"], 1),
    ],
)
def test_the_header_is_told_from_a_wide_title_and_from_decimal_commas(tmp_path, text, header, rows):
    (tmp_path / "a.csv").write_text(text)
    with open_sheet(tmp_path / "a.csv") as sheet:
        assert (sheet.header, len(list(sheet.rows))) == (header, rows)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ('id, name, n\n1, "Bo, Jr", 2\n2, Cy, 3\n3, Di, 4\n', ["1", "Bo, Jr", "2"]),
        ('id, name, n\n1, "Bo, Jr", 2\n', ["1", "Bo, Jr", "2"]),
        ("id,name,n\n1, Bo,2\n", ["1", " Bo", "2"]),
    ],
)
def test_a_space_belongs_to_the_separator_only_if_the_header_has_it(tmp_path, text, cells):
    (tmp_path / "a.csv").write_text(text)
    with open_sheet(tmp_path / "a.csv") as sheet:
        assert next(sheet.rows)[1] == cells
