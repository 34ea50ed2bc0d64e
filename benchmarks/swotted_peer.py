"""The authors' package, run through its public interface with the paper's weights."""

import hashlib
import logging
import warnings
from pathlib import Path

import numpy as np
import swotted
import torch
from omegaconf import OmegaConf

EPOCHS = 200
KEPT_RESULTS = Path(__file__).parents[1] / "build" / "swotted"

warnings.filterwarnings("ignore", module="lightning")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


def fit(X, rank, window, batch=50, epochs=EPOCHS, alpha=1.0, beta=0.5):
    torch.manual_seed(0)
    sizes = {"rank": rank, "twl": window, "N": X.shape[1]}
    settings = {
        "model": {**sizes, "sparsity": alpha, "non_succession": beta, "metric": "Bernoulli"},
        "training": {"batch_size": batch, "nepochs": epochs, "lr": 0.01},
        "predict": {"nepochs": epochs, "lr": 0.01},
    }
    model = swotted.fastSWoTTeDModule(OmegaConf.create(settings))
    stays = swotted.fastSWoTTeDDataset(torch.from_numpy(X))
    batches = torch.utils.data.DataLoader(stays, batch_size=batch, collate_fn=list)
    trainer = swotted.fastSWoTTeDTrainer(max_epochs=epochs, accelerator="cpu", barebones=True)
    trainer.fit(model=model, train_dataloaders=batches)
    return model


def project(model, X):
    return model(torch.from_numpy(X)).detach().numpy()


def converged(train, test, rank, window):
    """The phenotypes, forwards in time, and the test pathways of a full run. Kept on disk: it takes minutes."""
    digest = hashlib.sha256(train.tobytes() + test.tobytes()).hexdigest()[:16]
    path = KEPT_RESULTS / f"{digest}-{rank}-{window}.npz"
    if not path.exists():
        model = fit(train, rank, window)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, phenotypes=model.Ph.detach().flip(2).numpy(), pathways=project(model, test))
    with np.load(path) as kept:
        return kept["phenotypes"], kept["pathways"]
