"""What a Measurement records beside its times: the model's shape, the device's ceilings, and fidelity."""
