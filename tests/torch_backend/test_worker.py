"""The thread behind nonblocking calls."""

import sys

from launch import run


def test_the_exit_waits_until_a_finished_job_has_let_go_of_its_buffers():
    source = """if True:
        import functools, time
        from acollpy.torch_backend.worker import Worker

        class Buffer:
            def __del__(self):
                time.sleep(0.2)
                print("freed")

        worker = Worker("worker")
        worker.submit(lambda: time.sleep(0.05))
        worker.submit(functools.partial(id, Buffer())).result()
    """
    assert run([sys.executable, "-c", source]).stdout == "freed\n"
