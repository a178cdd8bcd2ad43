import math

import numpy as np
import pytest

from jobs.benchmarks.suite.airfoil_set import in_published_layout, split_of
from jobs.benchmarks.suite.search import finalists, searched


def test_the_search_keeps_each_best_choice_and_repeats_no_trial():
    errors = {(1, "a"): 0.5, (2, "a"): 0.3, (3, "a"): math.nan, (2, "b"): 0.2}
    choices = ([{"size": n} for n in (1, 2, 3)], [{"rate": "a"}, {"rate": "b"}])
    tried = searched(choices, lambda options: errors.pop((options["size"], options["rate"])))
    assert [error for _, error in tried] == [0.2, 0.3, 0.5, math.inf]
    trials = {"worse": [({}, 0.25)], "better": tried}
    assert finalists(trials, 1) == {"better": {"size": 2, "rate": "b"}}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("stream_in_body", [False, True])
def test_airfoil_files_come_out_in_the_published_layout(transposed, stream_in_body):
    published = np.random.default_rng(0).random((6, 16, 16))
    published[2] = 0
    published[2, 3:12, 7:9] = 1
    stream = np.array([30.0, -4.0])[:, None, None]
    published[:2] = stream * (1 - published[2])
    given = published.copy()
    if stream_in_body:
        given[:2] = stream * published[2]
    given = given.transpose(0, 2, 1) if transposed else given
    np.testing.assert_array_equal(in_published_layout(given), published)


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (97, [72, 10, 15])])
def test_every_split_gets_airfoils(count, sizes):
    splits = list(split_of({f"naca{n}" for n in range(count)}).values())
    assert [splits.count(name) for name in ("train", "val", "test")] == sizes
