"""The threads behind messages under torchrun."""

import sys

from launch import run


def test_the_exit_waits_until_a_finished_job_has_let_go_of_its_buffers():
    source = """if True:
        import functools, time
        from acollpy.torch_backend.threads import Sender

        class Buffer:
            def __del__(self):
                time.sleep(0.2)
                print("freed")

        sender = Sender("sender")
        sender.submit(lambda: time.sleep(0.05))
        sender.submit(functools.partial(id, Buffer())).result()
    """
    assert run([sys.executable, "-c", source]).stdout == "freed\n"
