"""Providers' cache rules. They are dated data in `params/contracts.yaml`, and no other code knows them."""

from prefixlab.contracts.lookup import contracts_for, default_contract, long_lifetimes
from prefixlab.contracts.rules import Contract, Lifetime

__all__ = ["Contract", "Lifetime", "contracts_for", "default_contract", "long_lifetimes"]
