import os
import subprocess
import sys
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
