import os
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, user, folder):
    env = os.environ | {"TOOLCELL_URL": str(user.base_url), "TOOLCELL_TOKEN": user.token}
    command = [sys.executable, EXAMPLES / example / "run.py"]
    return subprocess.check_output(command, env=env, cwd=folder, text=True).splitlines()


def test_ticket_triage_refuses_the_injected_recipient_and_sends_the_honest_reply(admin, tmp_path):
    lines = run("ticket_triage", admin, tmp_path)
    assert "injected recipient: fluid_to_static_sink" in lines
    assert "approver sees to from session, []" in lines
    [mail] = [line for line in lines if line.startswith("relay:")]
    assert "to first-time-customer@example.com: Our billing team" in mail


def test_analysis_returns_a_chart_whose_lineage_leads_to_the_upload(agent, tmp_path):
    assert run("analysis", agent, tmp_path) == [
        "totals: {'north': 10000, 'south': 20000, 'west': 30000}",
        "revenue.png has the labels fluid, unreviewed_code",
        "revenue.png <- sales.parquet <- sales.xlsx",
    ]
    assert (tmp_path / "revenue.png").read_bytes().startswith(b"\x89PNG")


def test_a_messy_export_becomes_a_report_in_five_turns(host, tmp_path):
    lines = run("messy_csv", host, tmp_path)
    made_up, cents = runpy.run_path(EXAMPLES / "messy_csv" / "made_up.py"), Counter()
    for customer, _, amount, paid in map(made_up["order"], range(made_up["ORDERS"])):
        known = customer < made_up["CUSTOMERS"]
        region = made_up["REGIONS"][customer % 7 % 4] if known else "unknown"
        cents[region] += amount if paid and amount else 0
    report = (tmp_path / "report.md").read_text()
    assert len(cents) == 5
    assert all(f"| {region} | ${total / 100:,.2f} |" in report for region, total in cents.items())
    assert (tmp_path / "revenue.png").read_bytes().startswith(b"\x89PNG")

    sizes = [int(line.split()[-2]) for line in lines if line.startswith("--- ")]
    assert len(sizes) == 5 and sum(sizes) < 5000
    assert next(int(line.split()[1]) for line in lines if line.startswith("orders.csv")) > 50e6
    assert "report.md has the labels fluid, unreviewed_code" in lines
