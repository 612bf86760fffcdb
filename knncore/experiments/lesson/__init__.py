"""The first lesson's experiments, which use small subsets of MNIST to stay fast."""
