"""The files that the tools are given."""

import sqlite3
import tarfile
import zipfile
from contextlib import chdir, closing
from pathlib import Path

SALES = """date,region,product,units,price
2024-01-05,North,Widget,10,2.5
2024-01-20,South,Gadget,4,10.0
2024-02-03,North,Gadget,6,10.0
2024-02-17,South,Widget,20,2.5
2024-03-09,East,Widget,8,2.5
"""
TEXTS = {
    "sales.csv": SALES,
    "messy.csv": "Name , Email\n Ada ,ADA@EXAMPLE.COM\nBo,bo@example.com\nBo,bo@example.com\n",
    "notes.md": "# Plan\n\nShip the **new** report.\n\n## Risks\n\nThe report is late.\n",
    "app.log": "10:00 INFO started\n10:01 ERROR disk full\n10:02 ERROR disk full\n",
    "config.yaml": "name: shop\nreplicas: 2\n",
    "page.html": "<h1>Prices</h1><a href='/a'>A</a><table><tr><th>item<th>cost<tr><td>tea<td>3",
    "feed.xml": "<feed><item id='1'>One</item><item id='2'>Two</item></feed>",
}


def make_samples(folder: Path) -> None:
    import docx
    import duckdb
    import pandas as pd
    import pptx
    from PIL import Image
    from reportlab.pdfgen.canvas import Canvas

    with chdir(folder):
        for name, text in TEXTS.items():
            Path(name).write_text(text)
        sales = pd.read_csv("sales.csv")
        sales.to_excel("sales.xlsx", sheet_name="Sales", index=False)
        sales.to_parquet("sales.parquet")
        for name, journal in (("shop.db", "delete"), ("app.db", "wal")):
            with closing(sqlite3.connect(name)) as database:
                database.execute(f"pragma journal_mode={journal}")
                sales.to_sql("sales", database, index=False)
        with duckdb.connect("shop.duckdb") as database:
            database.sql("create table sales as from 'sales.csv'")

        Image.new("RGB", (400, 300), (200, 30, 30)).save("photo.jpg")
        Image.new("RGBA", (64, 64), (0, 0, 255, 255)).save("logo.png")

        pdf = Canvas("report.pdf")
        for line in ("Invoice 1042", "Total 99.50", "Thank you"):
            pdf.drawString(72, 720, line)
            pdf.showPage()
        pdf.save()

        letter = docx.Document()
        letter.add_heading("Offer", 1)
        letter.add_paragraph("Dear {{name}}, welcome.")
        cells = letter.add_table(1, 2).rows[0].cells
        cells[0].text, cells[1].text = "Salary", "100"
        letter.save("letter.docx")
        deck = pptx.Presentation()
        deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "Kickoff"
        deck.save("deck.pptx")

        with zipfile.ZipFile("bundle.zip", "w") as archive:
            archive.write("sales.csv", "data/sales.csv")
            archive.write("notes.md")
            archive.writestr(".env.example", "PORT=80\n")
        with tarfile.open("bundle.tar.gz", "w:gz") as archive:
            archive.add("app.log", "logs/app.log")
