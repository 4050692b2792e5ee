from pathlib import Path

import pandas as pd

totals = pd.read_csv("revenue.csv", index_col="month").sum().round(2)
rows = "".join(f"| {region} | ${total:,.2f} |\n" for region, total in totals.items())
Path("report.md").write_text(
    f"# Revenue in 2026\n\n| region | paid |\n| --- | --- |\n{rows}\n![By month](revenue.png)\n"
)
totals.to_dict()
