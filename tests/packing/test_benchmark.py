"""benchmarks/packed.py runs, and reports what it says."""


def test_it_has_a_row_for_each_kind_and_for_small_boxes_on_a_large_image(run_benchmark, root):
    options = ["--model", root / "tests/stored/v5/bundle", "--skip", 2]
    rows = run_benchmark("packed", root / "examples/data/annotations.json", *options)["rows"]
    assert {"kind: rough", "kind: exact", "set: data", "12 megapixels, small boxes"} < set(rows)
    assert rows["kind: exact"]["refine IoU"] > rows["kind: rough"]["refine IoU"]
    assert max(abs(row["difference"]) for row in rows.values()) < 0.005
