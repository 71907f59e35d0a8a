"""What tests need of each framework, and checks that many tests share."""

import keras
import numpy as np

from keras_rcnn_tx.backend import framework

BACKEND = keras.backend.backend()


def array(tensor):
    return keras.ops.convert_to_numpy(tensor)


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(array(actual), expected, atol=tolerance, rtol=0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def random_boxes(rng, shape, extent=100.0):
    corner = rng.uniform(-0.1 * extent, 0.9 * extent, (*shape, 2))
    sides = rng.uniform(0.01 * extent, 0.6 * extent, (*shape, 2))
    return np.concatenate([corner, corner + sides], axis=-1).astype("float32")


def gradients(function, inputs, variables=()):
    """Return the gradients of the scalar `function(*inputs)` for `inputs`, then `variables`."""
    inputs = [keras.ops.convert_to_tensor(x) for x in inputs]
    if BACKEND == "jax":
        import jax

        def stateless(inputs, values):
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(*inputs)

        found = jax.jit(jax.grad(stateless, (0, 1)))(inputs, [v.value for v in variables])
        found = found[0] + found[1]
    elif BACKEND == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        found = map(tf.convert_to_tensor, tape.gradient(result, [*inputs, *variables]))
    else:
        import torch

        inputs = [x.clone().requires_grad_() for x in inputs]
        found = torch.autograd.grad(function(*inputs), [*inputs, *(v.value for v in variables)])
    return [array(gradient) for gradient in found]


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras", safe_mode=True)


def randomize(layer, seed=0, scale=0.3):
    """Move every weight, so that no test passes because a bias is zero."""
    rng = np.random.default_rng(seed)
    for weight in layer.weights:
        weight.assign(array(weight) + scale * rng.standard_normal(weight.shape).astype("float32"))


def pretend_gpu(patch, gpu):
    """Make this package and Keras choose as they do with a GPU, while the CPU computes."""
    patch.setattr(framework, "find_gpu", lambda: gpu)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        listed = [*tf.config.list_physical_devices(), tf.config.PhysicalDevice("rehearsal", "GPU")]
        real = tf.config.list_physical_devices
        patch.setattr(
            tf.config, "list_physical_devices", lambda kind=None: real(kind) if kind else listed
        )
