"""Large real tables, from packages that bundle them. They keep their authors' credit."""

import functools
from importlib.metadata import distribution

import numpy as np
import safetensors
import skimage.data
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_image

PHOTOS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "rocket")
SIDE = 8


@functools.cache
def patches(n_rows: int, n_features: int = 63, dtype: type = np.float64) -> np.ndarray:
    """Grey 8 x 8 patches of photos, with a jitter of half a level, less their means."""
    rng, parts = np.random.default_rng(0), []
    for name in PHOTOS:
        grey = np.atleast_3d(getattr(skimage.data, name)()).mean(axis=2).round()
        windows = sliding_window_view(grey, (SIDE, SIDE))
        corners = rng.integers(windows.shape[:2], size=(n_rows // len(PHOTOS), 2))
        parts.append(windows[tuple(corners.T)].reshape(-1, SIDE * SIDE))
    X = rng.permutation(np.vstack(parts)) + rng.uniform(-0.5, 0.5, (n_rows, SIDE * SIDE))
    return (X - X.mean(axis=1, keepdims=True))[:, :n_features].astype(dtype, order="C")


def pixels() -> np.ndarray:
    """The 273,280 colours of one of scikit-learn's photos."""
    return load_sample_image("china.jpg").reshape(-1, 3).astype(np.float64)


def _tensor(path: object, name: str) -> np.ndarray:
    with safetensors.safe_open(str(path), "numpy") as tensors:
        return tensors.get_tensor(name).astype(np.float32)


def token_embeddings() -> np.ndarray:
    """WordLlama's 32,000 x 256."""
    path = distribution("wordllama").locate_file("wordllama/weights/l2_supercat_256.safetensors")
    return _tensor(path, "embedding.weight")


def gpt2_embeddings() -> np.ndarray:
    """GPT-2's 50,257 x 768. The first call downloads the model, of 550 MB."""
    return _tensor(hf_hub_download("openai-community/gpt2", "model.safetensors"), "wte.weight")
