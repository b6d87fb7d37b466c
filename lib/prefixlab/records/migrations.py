"""Files of format version 1, as version 2 has them. What version 1 left to a name or a note is now a field.

New fields that version 1 knew nothing about take their defaults: unknown, or not estimated.
"""

from typing import Any

_ORIGIN_BY_NOTE = {
    "shared prefixes are inferred from its token counts": "inferred",
    "every figure is for traffic with no reuse": "unknown",
}


def upgrade_from_1(record: str, fields: dict[str, Any]) -> None:
    if record == "Workload" and fields["tree"]:
        noted = (origin for words, origin in _ORIGIN_BY_NOTE.items() if words in " ".join(fields["notes"]))
        fields["tree"]["origin"] = next(noted, "generated" if fields["format"] == "preset" else "observed")
    elif record == "Measurement":
        fields["engine"]["in_process"] = fields["engine"]["name"] == "prefixlab"
        fields["fidelity"] = fields.get("fidelity") or None
    elif record in ("Trials", "Audit"):
        fields["in_process"] = fields["target"] == "prefixlab"
    elif record == "Run":
        fields["files"] = dict.fromkeys(fields["files"])  # their hashes are unknown
    elif record == "Inputs":
        for origin in fields["origin_of_copy"].values():
            origin["generated"] = origin["name"].endswith(" preset")
    elif record == "Prices":  # `Rates` itself takes flat names such as cache_write_1h
        for model in fields["models"].values():
            for contract in model["contracts"]:
                if contract["name"] == "anthropic":
                    contract |= {"dialect": "anthropic", "rejects_extra_breakpoints": True, "opt_in": True}
                elif contract["name"].startswith("openai-"):
                    contract["dialect"] = "openai"
