from pathlib import Path

from longgame.cli.summaries import print_fit, print_verdict


def lines_of(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_fit_leads_with_what_to_do(report, capsys):
    report["effects"]["categories"]["genre"][0]["name"] = "[red]travel\x1b[2J"
    print_fit(report, Path("run"))
    lines = lines_of(capsys)
    assert lines[:3] == ["Verdict: better", "Ship this step to a test.", report["summary"]]
    assert "Visits a month 11.5 +105% +88% to +122%" in lines
    assert "[red]travel [2J +252 +215 to +290" in lines and "drama -307 -343 to -271" in lines


def test_fit_prints_no_table_where_nothing_is_known(unclear, capsys):
    print_fit(unclear, Path("run"))
    lines = lines_of(capsys)
    assert lines[1:3] == ["Effects here are associations: people chose.", "Do not ship a step yet."]
    assert len(lines) <= 10 and not any("unknown" in line or "95%" in line for line in lines)


def test_evaluate_has_advice_without_a_fit(report, capsys):
    names = "verdict", "summary", "remedy", "estimates", "guardrails"
    findings = {name: report[name] for name in names}
    findings["guardrails"]["feedback"]["policy"] = None
    print_verdict(findings | {"verdict": "worse"})
    lines = lines_of(capsys)
    assert lines[:2] == ["Verdict: worse", "Do not ship this model."]
    assert "Session length, events 3.46 3.47 2.76 to 4.19" in lines
    assert not any("feedback" in line for line in lines)
