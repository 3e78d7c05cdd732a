import json
from pathlib import Path

import pytest

SAVED = Path(__file__).parents[1] / "fixtures" / "reports" / "better.json"


@pytest.fixture
def report():
    """What `fit` reported of a simulated log in which a long step clearly gains."""
    return json.loads(SAVED.read_bytes())


@pytest.fixture
def unclear(report):
    """The same, had the log been of people's own choices and shown nothing."""
    effects = report["effects"]
    for each in effects["best"] + effects["worst"] + effects["categories"]["genre"]:
        each |= {"effect": each["effect"] / 1e4, "low": -200.0, "high": 200.0}
    effects["agreement"] = 0.03
    for pair in ("return_hours", "session_length", "feedback"):
        report["guardrails"][pair] |= dict.fromkeys(("policy", "low", "high"))
    report["step"] |= {"strength": 0.0, "log_kind": "choices", "advice": "Do not ship a step yet."}
    summary = "Effects here are associations: people chose. We cannot tell: too few."
    return report | {"verdict": "cannot tell", "summary": summary, "remedy": "Get more users."}
