import subprocess
import sys
import threading

import pytest

from runtime.system.thread_team import ThreadTeam


def test_the_parts_run_at_the_same_time_and_come_back_in_order():
    meeting = threading.Barrier(3, timeout=20)

    def job(part):
        meeting.wait()
        return part * 2

    assert ThreadTeam(3).map(job, range(6)) == [0, 2, 4, 6, 8, 10]


def test_a_team_of_one_starts_no_thread():
    assert ThreadTeam(1).map(lambda _: threading.current_thread(), range(3)) == [threading.current_thread()] * 3


def test_an_error_in_another_thread_reaches_the_caller():
    caller, meeting = threading.current_thread(), threading.Barrier(2, timeout=20)

    def job(part):
        meeting.wait()
        if threading.current_thread() is not caller:
            raise KeyError(part)

    with pytest.raises(KeyError):
        ThreadTeam(2).map(job, range(2))


def test_a_caller_does_not_wait_for_a_thread_that_is_busy_with_another_call():
    team, started, release = ThreadTeam(2), threading.Barrier(3, timeout=20), threading.Event()
    other = threading.Thread(target=team.map, args=(lambda _: (started.wait(), release.wait(20)), range(2)))
    other.start()
    started.wait()
    assert team.map(str, range(3)) == ["0", "1", "2"]
    assert other.is_alive()
    release.set()
    other.join()


def test_it_works_after_the_main_thread_has_ended(root):
    program = """
import threading
from runtime.system.thread_team import ThreadTeam
threading.Thread(target=lambda: (threading.main_thread().join(), print(ThreadTeam(2).map(str, range(2))))).start()
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert done.stdout == "['0', '1']\n", done.stderr
