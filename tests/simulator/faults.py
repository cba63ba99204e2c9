"""What goes wrong in a kernel."""


class KernelFault(RuntimeError):
    """The kernel did something wrong, or something that the simulator does not know."""


class Fault(Exception):
    """The scheduler makes this a KernelFault by saying where. `position` is among the active threads."""

    def __init__(self, problem, position=0):
        super().__init__(problem)
        self.position = position


def refuse(wrong, problem, values=None):
    """Faults at the first active thread that is `wrong`, formatting its entry of `values` into `problem`."""
    if wrong.any():
        position = int(wrong.argmax())
        raise Fault(problem if values is None else problem.format(int(values[position])), position)
