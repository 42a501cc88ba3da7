import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mercer.engine.threads import own_threads, spans, thread_map, thread_sum


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def whose_turn(_):
    time.sleep(0.002)
    return threading.get_ident()


def test_results_keep_their_order():
    assert thread_map(lambda at: at**2, range(500)) == [at**2 for at in range(500)]
    assert thread_map(abs, []) == []
    assert spans(5, 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]


def test_a_sum_is_in_task_order(rng):
    terms = list(rng.standard_normal(500) * 10 ** rng.uniform(-9, 9, 500))
    assert thread_sum(lambda term: term, terms) == sum(terms)


def test_every_allowed_thread_works():
    with own_threads() as threads:
        meeting = threading.Barrier(threads, timeout=30)
        assert sorted(thread_map(lambda _: meeting.wait(), range(threads))) == list(range(threads))


def test_threadpoolctl_s_limit_is_honoured():
    with threadpool_limits(1):
        assert set(thread_map(whose_turn, range(20))) == {threading.get_ident()}


def test_blas_has_one_thread_during_a_map_and_no_longer():
    before = blas_threads()
    assert thread_map(lambda _: set(blas_threads()), range(2)) == [{1}, {1}]
    assert blas_threads() == before


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 1, 2])
def test_an_error_stops_the_map_and_leaves_the_pool_sound(error, failing):
    before, done = blas_threads(), []

    def work(at):
        if at == failing:
            raise error("stop")
        done.append(whose_turn(at))

    with pytest.raises(error, match="stop"):
        thread_map(work, range(5000))
    assert len(done) < 2500
    assert blas_threads() == before
    assert thread_map(abs, [-1, -2]) == [1, 2]


def test_maps_nest_and_run_from_the_user_s_threads():
    def total(count):
        return sum(thread_map(lambda at: thread_sum(float, range(at)), range(count)))

    before = blas_threads()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, [30] * 8, timeout=60)) == [4060] * 8
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_threads_of_its_own(new_process):
    script = """
        import os, signal, threading
        from mercer.engine.threads import own_threads, thread_map

        def meet():
            with own_threads() as threads:
                meeting = threading.Barrier(threads, timeout=20)
                thread_map(lambda _: meeting.wait(), range(threads))
            return threads

        threads = meet()
        if not os.fork():
            signal.alarm(30)
            os._exit(meet() != threads)
        print(os.wait()[1])
    """
    assert new_process(script) == "0\n"
