"""Spreadsheets and tables. The tools are model-written."""

from pathlib import Path

from jobs import ANYTHING, Sample, job

CSV, XLSX = Sample("sales.csv"), Sample("sales.xlsx")


@job({"East": 20.0, "North": 85.0, "South": 90.0}, file=CSV)
def revenue_by_region(file: Path) -> dict:
    import pandas as pd

    df = pd.read_csv(file)
    return (df.units * df.price).groupby(df.region).sum().to_dict()


@job(ANYTHING, {"sales.xlsx": "North,Widget"}, file=CSV)
def csv_to_excel(file: Path) -> str:
    import pandas as pd

    output = file.with_suffix(".xlsx")
    pd.read_csv(file).to_excel(output, index=False)
    return str(output)


@job(2, {"messy_clean.csv": "Ada,ada@example.com"}, file=Sample("messy.csv"))
def clean_contacts(file: Path) -> int:
    import pandas as pd

    df = pd.read_csv(file).rename(columns=lambda c: c.strip().lower())
    df["name"], df["email"] = df["name"].str.strip(), df["email"].str.lower()
    df = df.drop_duplicates()
    df.to_csv(file.parent / f"{file.stem}_clean.csv", index=False)
    return len(df)


@job(7, {"sales.xlsx": "West,Widget"}, file=XLSX, row=["2024-04-01", "West", "Widget", 1, 2.5])
def append_row(file: Path, row: list) -> int:
    from openpyxl import load_workbook

    workbook = load_workbook(file)
    workbook.active.append(row)
    workbook.save(file)
    return workbook.active.max_row


@job("styled.xlsx", {"styled.xlsx": "region"}, file=XLSX)
def style_header(file: Path) -> str:
    from openpyxl import load_workbook
    from openpyxl.styles import Font, PatternFill

    workbook = load_workbook(file)
    for cell in workbook.active[1]:
        cell.font, cell.fill = Font(bold=True), PatternFill("solid", fgColor="DDDDDD")
    workbook.active.freeze_panes = "A2"
    workbook.save("styled.xlsx")
    return "styled.xlsx"


@job(ANYTHING, {"pivot.xlsx": "North,6,10"}, file=CSV)
def pivot_report(file: Path) -> str:
    import pandas as pd

    pivot = pd.read_csv(file).pivot_table("units", "region", "product", "sum", fill_value=0)
    with pd.ExcelWriter("/tmp/pivot.xlsx", engine="xlsxwriter") as writer:
        pivot.to_excel(writer, sheet_name="Pivot")
        writer.sheets["Pivot"].set_column(0, 3, 18)
    return "/tmp/pivot.xlsx"


@job(3, {"East.csv": ",8,", "North.csv": ",10,", "South.csv": ",20,"}, file=CSV)
def split_by_region(file: Path) -> int:
    import os

    import pandas as pd

    os.makedirs("output", exist_ok=True)
    groups = pd.read_csv(file).groupby("region")
    for region, rows in groups:
        rows.to_csv(f"output/{region}.csv", index=False)
    return groups.ngroups


@job(["|", "region", "|", "units", "|"], file=CSV)
def markdown_header(file: Path) -> list[str]:
    import pandas as pd

    return pd.read_csv(file)[["region", "units"]].to_markdown(index=False).splitlines()[0].split()


@job({"rows": 5, "missing": 0, "mean_units": 9.6}, file=XLSX)
def profile_sheet(file: Path) -> dict:
    import pandas as pd

    df = pd.read_excel(file)
    return {"rows": len(df), "missing": df.isna().sum().sum(), "mean_units": df.units.mean()}


@job(-0.87, file=CSV)
def rank_correlation(file: Path) -> float:
    import pandas as pd

    df = pd.read_csv(file)
    return round(df.units.corr(df.price, method="spearman"), 2)


@job(ANYTHING, {"budget.xlsx": "Rent,900"}, costs={"Rent": 900, "Food": 300})
def budget_workbook(costs: dict[str, float]) -> str:
    import xlsxwriter

    path = Path.home() / "budget.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for row, item in enumerate(costs.items()):
            sheet.write_row(row, 0, item)
        chart = workbook.add_chart({"type": "pie"})
        chart.add_series({"values": f"=Sheet1!$B$1:$B${len(costs)}"})
        sheet.insert_chart("D2", chart)
    return str(path)


@job([{"product": "Gadget", "units": 10}, {"product": "Widget", "units": 38}], file=CSV)
def polars_totals(file: Path) -> list[dict]:
    import polars as pl

    totals = pl.scan_csv(file).group_by("product").agg(pl.col("units").sum())
    return totals.sort("product").collect().to_dicts()


@job(5, {"out.parquet": "East,Widget"}, file=CSV)
def csv_to_parquet(file: Path) -> int:
    import pandas as pd

    df = pd.read_csv(file)
    df.to_parquet("out.parquet")
    return len(df)


@job(5, {"sales.csv": "revenue", "sales.csv.bak": "units,price\n"}, file=CSV)
def add_column_in_place(file: Path) -> int:
    import csv
    import os
    import shutil
    import tempfile

    shutil.copy2(file, f"{file}.bak")
    with open(file, newline="") as source:
        rows = [
            r | {"revenue": int(r["units"]) * float(r["price"])} for r in csv.DictReader(source)
        ]
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False, newline="") as out:
        writer = csv.DictWriter(out, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    os.replace(out.name, file)
    return len(rows)


@job(48, file=XLSX)
def fast_total(file: Path) -> int:
    import pandas as pd

    return int(pd.read_excel(file, engine="calamine")["units"].sum())


@job(ANYTHING, {"filled.xlsx": "Checked"}, template=XLSX)
def fill_template(template: Path) -> str:
    import shutil

    import openpyxl

    shutil.copy(template, "filled.xlsx")
    workbook = openpyxl.load_workbook("filled.xlsx")
    workbook.active["G1"] = "Checked"
    workbook.save("filled.xlsx")
    return "filled.xlsx"
