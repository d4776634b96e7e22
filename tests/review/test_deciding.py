"""Decisions, filters and samples, without a browser."""

import json
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scipy import stats

from runtime import InputError, TightboxError
from runtime.cleaning.decisions import ACCEPTED, REJECTED, UNDECIDED, ConflictError, Decisions, decisions_path
from runtime.review.filters import Filter
from runtime.review.sampling import estimate, wilson_interval


def verdicts(review):
    return [review.box(index)["verdict"] for index in range(6)]


def test_two_sessions_never_overwrite_what_they_have_not_seen(review, open_review):
    other = open_review(review.moves.out)
    first = review.decide(0, "rejected", seen=0)
    with pytest.raises(ConflictError, match="another tab"):
        other.decide(0, "accepted", seen=0)
    with pytest.raises(ConflictError, match="another tab"):
        other.decide_all(Filter(), "undecided", seen=0)
    other.decide(1, "accepted", seen=0)
    later = other.decide(0, "accepted", seen=first)
    with pytest.raises(ConflictError, match="cannot be undone"):
        review.undo(first)
    other.undo(later)
    assert verdicts(review)[:3] == ["rejected", "accepted", "undecided"]


def test_the_file_always_holds_what_memory_does(tmp_path):
    rng, out, states = random.Random(0), tmp_path / "out", [(None, np.zeros(8))]
    with closing(Decisions(out, "key", 8)) as decisions:
        for _ in range(40):
            if len(states) > 1 and rng.random() < 0.4:
                decisions.undo(states.pop()[0])
            else:
                indices, verdict = np.array(rng.sample(range(8), rng.randint(1, 5))), rng.randrange(4)
                boxes = np.full((len(indices), 4), rng.choice([np.nan, rng.random()]))
                states.append(
                    (decisions.decide_many(indices, verdict, boxes, decisions.revision), states[-1][1].copy())
                )
                states[-1][1][indices] = verdict
            with closing(Decisions(out, "key", 8)) as reopened:
                np.testing.assert_array_equal(reopened.verdicts, states[-1][1])
                for name in ("verdicts", "boxes", "actions", "in_bulk"):
                    np.testing.assert_array_equal(getattr(reopened, name), getattr(decisions, name))


def test_a_decision_that_cannot_be_stored_is_not_shown(review):
    decisions = review.decisions
    decisions._db.execute("PRAGMA synchronous = OFF")
    pages = decisions._db.execute("PRAGMA page_count").fetchone()[0]
    decisions._db.execute(f"PRAGMA max_page_count = {pages}")  # SQLite then reports a full disk.
    seen, stored = 0, "undecided"
    with pytest.raises(TightboxError, match="full"):  # noqa: PT012
        for verdict in ["accepted", "rejected"] * 500:
            seen, stored = review.decide(0, verdict, seen), verdict
    assert (review.box(0)["verdict"], review.box(0)["action"]) == (stored, seen)


def test_filters(clean, sets, open_review):
    document = json.loads(sets["COCO"].read_text())
    document["annotations"][0]["iscrowd"] = 1
    sets["COCO"].write_text(json.dumps(document))
    review = open_review(clean(min_quality=0.55).out)
    review.decide(4, "rejected", 0)
    discs = [each["id"] for each in document["annotations"][1:] if each["category_id"] == 1]
    moves = {index: review.box(index)["move"] for index in range(1, 6)}
    by_move = sorted(moves, key=moves.get, reverse=True)
    for wanted, expected in [
        (Filter(), [1, 2, 3, 4, 5, 0]),
        (Filter(order="image"), [0, 1, 2, 3, 4, 5]),
        (Filter(order="move"), [*by_move, 0]),
        (Filter(label=1, min_move=0), discs),
        (Filter(outcome="held: quality too low"), [1, 2]),
        (Filter(min_quality=0.33, max_quality=0.57), [2, 3]),
        (Filter(min_move=moves[by_move[0]]), [index for index in moves if moves[index] == moves[by_move[0]]]),
        (Filter(image="1.PNG"), [2, 3]),
        (Filter(decision="undecided"), [1, 2, 3, 5]),
        (Filter(decision="decided"), [4]),
    ]:
        assert review.select(wanted)["indices"] == expected, wanted
    with pytest.raises(InputError, match="left: crowd"):
        review.decide(0, "accepted", 0)


def test_a_whole_filter_is_decided_around_earlier_decisions_and_undone_at_once(review):
    seen = review.decide(2, "rejected", 0)
    action = review.decide_all(Filter(min_quality=0.53), "accepted", seen)
    assert verdicts(review) == ["undecided"] * 2 + ["rejected"] + ["accepted"] * 3
    cleared = review.decide_all(Filter(decision="in bulk"), "undecided", action)
    assert review.progress()["counts"] == {"undecided": 5, "accepted": 0, "rejected": 1, "edited": 0}
    review.undo(cleared)
    assert review.progress()["counts"]["accepted"] == 3
    review.undo(action)
    assert verdicts(review) == ["undecided"] * 2 + ["rejected"] + ["undecided"] * 3


@pytest.mark.parametrize("box", [[9, 9, 9, 30], [30, 9, 9, 30], [-5, 9, 30, 30], [9, 9, 30, 129], None])
def test_an_edit_must_be_a_box_inside_the_image(review, box):
    with pytest.raises(InputError, match="a box"):
        review.decide(0, "edited", 0, box)


def test_a_sample_is_of_undecided_boxes_outlasts_a_restart_and_ignores_bulk_decisions(review, open_review):
    review.decide(0, "accepted", 0)
    review.draw_sample(Filter(), 50)
    sample = review.progress()["sample"]
    assert (sorted(sample["indices"]), sample["population"], sample["estimate"]) == ([1, 2, 3, 4, 5], 5, None)
    review.decide(sample["indices"][0], "accepted", 0)
    review.decide_all(Filter(), "accepted", review.decide(sample["indices"][1], "rejected", 0))
    found = open_review(review.moves.out).progress()["sample"]["estimate"]
    assert (found["judged"], found["fraction"]) == (2, 0.5)


@pytest.mark.parametrize("trials", [1, 20, 50, 300])
def test_the_interval_is_wilsons_and_holds_the_truth_95_times_in_100(trials):
    intervals = np.array([wilson_interval(count, trials) for count in range(trials + 1)])
    for count in (0, trials // 3, trials - 1, trials):
        assert intervals[count] == pytest.approx(stats.binomtest(count, trials).proportion_ci(method="wilsoncc"))
    for truth in (0.5, 0.8, 0.95, 0.99):
        holds = (intervals[:, 0] <= truth) & (truth <= intervals[:, 1])
        assert stats.binom.pmf(np.arange(trials + 1), trials, truth)[holds].sum() >= 0.95


def test_skipping_the_hard_boxes_cannot_raise_the_lower_end():
    judged = estimate(np.array([REJECTED] * 5 + [ACCEPTED] * 20 + [UNDECIDED] * 9))
    skipped = estimate(np.array([UNDECIDED] * 5 + [ACCEPTED] * 20 + [UNDECIDED] * 9))
    assert (skipped.skipped, skipped.low, skipped.high) == (5, judged.low, 1)


@pytest.mark.parametrize(
    ("statement", "words"),
    [("PRAGMA user_version = 2", "newer tightbox"), ("PRAGMA application_id = 0", "in the way"), (None, "damaged")],
)
def test_a_file_that_cannot_be_read_stops_both_commands_and_is_kept(review, clean, open_review, statement, words):
    path = decisions_path(review.moves.out)
    if statement:
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)
    else:
        path.write_text("my own notes " * 20)
    before = path.read_bytes()
    for command in (lambda: open_review(review.moves.out), lambda: clean(overwrite=True)):
        with pytest.raises(InputError, match=words):
            command()
    assert path.read_bytes() == before
