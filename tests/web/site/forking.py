"""Under gevent, a parent goes on adding jobs beside children that have copies of its greenlets."""

import os

import gevent
from gevent import monkey


def main():
    monkey.patch_all()
    from service import Call, app, hold

    app.add(Call("work"))
    children = []
    for _ in range(3):
        if (pid := os.fork()) == 0:
            app.add(Call("work"))
            hold()
            os._exit(0)
        children.append(pid)
    try:
        for _ in range(50):
            with gevent.Timeout(20):
                app.add(Call("work"))
    finally:
        open("gate-go", "w").close()
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]


main()
