"""Run one test body through an object's sync methods, or through their async twins."""


class AsyncTwin:
    """`twin.hit(key)` runs `await target.ahit(key)` on the runner's loop."""

    def __init__(self, target, runner):
        self.target = target
        self._runner = runner

    def __getattr__(self, name):
        twin = getattr(self.target, "await_" if name == "wait" else f"a{name}", None)
        if twin is None:
            return getattr(self.target, name)
        return lambda *args, **kwargs: self._runner.run(twin(*args, **kwargs))
