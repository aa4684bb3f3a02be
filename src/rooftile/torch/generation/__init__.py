"""Runs the decoding steps of a converted model's `generate` from a CUDA graph. docs/llama.md has the limits.

A step is recorded once, as an ATen graph, and the compile backend's fusions rewrite that. What they leave runs
on PyTorch's own kernels, so nothing waits for Inductor.
"""
