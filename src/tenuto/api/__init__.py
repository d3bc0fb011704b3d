"""The Python API. JAX and Gymnasium are imported only once the input has been checked."""
