"""The example and the benchmark run."""

import runpy

import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def test_the_example_draws_an_animation_and_replaces_no_file(root, tmp_path):
    main, out = runpy.run_path(str(root / "examples/steady_video.py"))["main"], tmp_path / "new/clip.gif"
    main.__globals__["FRAMES"] = 4
    main(out)
    with Image.open(out) as animation:
        assert animation.n_frames == 4
    with pytest.raises(SystemExit, match="already exists"):
        main(out)


def test_the_benchmark_measures_every_clip(root, run_benchmark):
    options = ["--limit", 1, "--frames", 12, "--memory-frames", 120, "--other-trackers"]
    results = run_benchmark("video", root / "examples/data/annotations.json", *options)
    assert {"pan", "fast object", "zoom", "cut", "crossing", "pan, exact"} <= set(results["clips"])
    assert results["clips"]["pan, exact with no jitter"]["input"]["mean IoU"] == pytest.approx(1)
    pan = results["clips"]["pan, exact"]
    assert 0.015 < pan["input"]["95th percentile of steps"] < 0.05
    assert results["memory"]["most_tracks"] == 2
