"""What a provider would cache and bill, for each way in which a client can use its cache."""

from prefixlab.economics.policies.billing import PricedReplay
from prefixlab.economics.policies.compare import Comparison, best_policy, compare_policies, price_policy
from prefixlab.economics.policies.replay import Policy

__all__ = ["Comparison", "Policy", "PricedReplay", "best_policy", "compare_policies", "price_policy"]
