"""A predictor for chains of any number of springs, each in a text file of its own."""

from types import SimpleNamespace

import numpy as np
import torch

from hpc_train.problems.predictor import Predictor


class ChainPredictor(Predictor):
    inputs, targets = ("stretch",), ("force",)

    def __init__(self, options, saved, context):
        super().__init__(saved, "chains", context.device)
        self.network = torch.nn.Linear(1, 1)
        self.load_weights(self.network, saved)

    def __call__(self, inputs):
        stretches = torch.tensor(inputs["stretch"], dtype=torch.float32, device=self.device)
        return {"force": self.network(stretches[:, None])[:, 0].cpu().numpy()}

    def plan_predict(self, request):
        sources = sorted(request.source.glob("*.txt"))
        outputs = [path.with_suffix(".force") for path in sources]

        def run(attributes):
            for source, output in zip(sources, outputs, strict=True):
                np.savetxt(output, self({"stretch": np.loadtxt(source)})["force"])
            return []

        return SimpleNamespace(sources=sources, outputs=outputs, run=run)
