"""The same step as `runner`'s, made fast: Triton and CUDA graphs on a GPU, and one repair on the CPU."""
