"""One convolution and one product in JAX, which XLA autotunes."""

import os

import jax
import jax.numpy as jnp


@jax.jit
def layer(images: jax.Array, filters: jax.Array, weights: jax.Array) -> jax.Array:
    features = jax.lax.conv(images, filters, (1, 1), "SAME")
    return features.reshape(-1, weights.shape[0]) @ weights


if __name__ == "__main__":
    # It would take three quarters of the GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    shapes = [(8, 32, 64, 64), (64, 32, 3, 3), (1024, 512)]
    layer(*(jnp.ones(shape, jnp.float16) for shape in shapes)).block_until_ready()
    print(f'{{"pid": {os.getpid()}}}')
