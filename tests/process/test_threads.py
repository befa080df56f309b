import threading

import pytest

from distributed.config.errors import RollcastError, SettingsError
from distributed.process.threads import check_threads, separate_thread_faults, start_thread


def test_a_fault_reaches_whoever_started_the_thread_by_name_and_no_other_run():
    with separate_thread_faults():
        start_thread("outer", lambda: start_thread("inner", lambda: 1 / 0).join()).join()
        for _ in range(2):
            with pytest.raises(RollcastError, match="'inner' failed: ZeroDivisionError"):
                check_threads()
        with separate_thread_faults():
            check_threads()
    check_threads()


def test_an_explained_fault_keeps_its_kind():
    def refuse():
        raise SettingsError(threading.current_thread().name)

    with separate_thread_faults():
        start_thread("named", refuse).join()
        with pytest.raises(SettingsError, match=r"^named$"):
            check_threads()
