from hypothesis import given
from hypothesis import strategies as st

from runner.drivers.steps import StepClock


class Loop:
    """A step takes 1 s on the host and queues 3 s on the GPU; validation takes 100 s."""

    def __init__(self):
        self.now = self.gpu_done = 0
        self.steps = []
        self.synchronisations = 0

    def write(self, kind, *events):
        self.steps += events if kind == "step" else []

    def synchronise(self):
        self.synchronisations += 1
        self.now = max(self.now, self.gpu_done)

    def train(self, warmup, steps, every):
        settings = {"warmup": warmup, "steps": steps, "validate_every": every}
        clock = StepClock(settings, self, self.synchronise, lambda: self.now)
        for step in range(1, warmup + steps + 1):
            clock.begin()
            clock.count_atoms(7)
            self.gpu_done = max(self.now, self.gpu_done) + 3
            self.now += 1
            clock.end()
            if step == 1 or step % every == 0:
                self.now += 100


@given(st.integers(1, 12), st.integers(1, 40), st.integers(1, 15))
def test_step_time_holds_the_gpus_work_and_no_validation(warmup, steps, every):
    loop = Loop()
    loop.train(warmup, steps, every)
    measured = [one["time_s"] for one in loop.steps if not one["warmup"]]
    assert (len(measured), sum(measured)) == (steps, 3 * steps)
    assert loop.synchronisations <= 2 * ((warmup + steps) // every + 3)
