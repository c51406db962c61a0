import polars as pl

from jc_pipeline.study.current_cases import by_choice


def test_each_choice_gets_its_own_rows_whatever_their_sizes():
    sizes = {"a": 3, "large": 25_000, "none": 0, "b": 9_000, "c": 9_000, "unwanted": 5, "d": 1}
    names = [name for name, size in sizes.items() for _ in range(size)]
    cases = pl.DataFrame({"choice_id": names}).with_row_index().sample(fraction=1, shuffle=True, seed=0)
    wanted = [name for name in sizes if name != "unwanted"]
    found = list(by_choice(cases.lazy(), wanted))
    assert [name for name, _rows in found] == wanted
    assert all(rows.collect().equals(cases.filter(choice_id=name)) for name, rows in found)
