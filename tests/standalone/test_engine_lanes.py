"""A deployed model's lanes, under a runner that is as strict as a plug-in's may be."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from infer_bench.standalone.engine_lanes import Lanes


class Runner:
    """Each lane reuses one buffer, and serves only the thread that asked for it."""

    def lane(self):
        owner, buffer = threading.get_ident(), [None]

        def call(feed):
            assert threading.get_ident() == owner
            buffer[0] = 1 / feed
            time.sleep(0.0002)
            return buffer

        return call


def copied(lane, feed):
    return lane(feed)[0]


@pytest.mark.parametrize("count", [1, 3])
def test_each_caller_gets_its_own_answer(count):
    lanes, feeds = Lanes(Runner, count, any_thread=False), range(1, 201)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda feed: lanes.map(copied, [feed]), feeds))
    assert answers == [[1 / feed] for feed in feeds]


def test_single_calls_from_several_threads_use_all_lanes():
    lanes, all_busy = Lanes(Runner, 3, any_thread=False), threading.Barrier(3, timeout=30)
    with ThreadPoolExecutor(3) as pool:
        places = pool.map(lambda _: lanes.map(lambda *_: all_busy.wait(), [1])[0], range(3))
        assert sorted(places) == [0, 1, 2]


def test_a_lane_that_raises_fails_that_call_alone():
    lanes = Lanes(Runner, 1, any_thread=False)
    with pytest.raises(ZeroDivisionError):
        lanes.map(copied, [0])
    assert lanes.map(copied, [2, 4]) == [0.5, 0.25]


def test_a_runner_that_cannot_load_raises_in_its_caller():
    with pytest.raises(ZeroDivisionError):
        Lanes(lambda: 1 / 0, 2, any_thread=False)


def test_the_threads_end_with_the_model():
    before = set(threading.enumerate())
    lanes = Lanes(Runner, 2, any_thread=False)
    own = set(threading.enumerate()) - before
    del lanes
    assert [thread.is_alive() for thread in own] == [False, False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_server_process_gets_lanes_of_its_own():
    lanes = Lanes(Runner, 2, any_thread=False)
    if not (child := os.fork()):
        threading.Timer(30, os._exit, [1]).start()
        os._exit(0 if lanes.map(copied, [2]) == [0.5] else 1)
    assert os.waitpid(child, 0)[1] == 0
