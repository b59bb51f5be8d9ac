"""A CPU substitute for `freqkit.runtime.cuda_graphs.CudaGraph`, into which tests can inject faults."""


class SimulatedGraph:
    """A replay calls the function on the graph's own input tensors."""

    def __init__(self, function, inputs, device):
        self.function, self.inputs = function, {name: x.clone() for name, x in inputs.items()}

    @staticmethod
    def supports(device):
        return True

    @staticmethod
    def run_uncaptured(function, inputs, device):
        return function(**inputs)

    def replay(self, inputs):
        for name, x in inputs.items():
            self.inputs[name].copy_(x)
        return self.function(**self.inputs)
