"""PDFs, Word files and slides. The tools are model-written."""

from pathlib import Path

from jobs import ANYTHING, Sample, job

PDF, DOCX = Sample("report.pdf"), Sample("letter.docx")


@job(["Invoice 1042", "Total 99.50", "Thank you"], file=PDF)
def pdf_text(file: Path) -> list[str]:
    from pypdf import PdfReader

    return [page.extract_text().strip() for page in PdfReader(file).pages]


@job(3, {"report_1.pdf": "1042", "report_2.pdf": "99.50", "report_3.pdf": "Thank"}, file=PDF)
def split_pdf(file: Path) -> int:
    from pypdf import PdfReader, PdfWriter

    folder = file.parent / "pages"
    folder.mkdir(exist_ok=True)
    pages = PdfReader(file).pages
    for number, page in enumerate(pages, 1):
        writer = PdfWriter()
        writer.add_page(page)
        writer.write(folder / f"{file.stem}_{number}.pdf")
    return len(pages)


@job(6, {"merged.pdf": "6 pages"}, first=PDF, second=PDF)
def merge_pdfs(first: Path, second: Path) -> int:
    from pypdf import PdfWriter

    writer = PdfWriter()
    writer.append(first)
    writer.append(second)
    writer.write("merged.pdf")
    return len(writer.pages)


@job(None, {"locked.pdf": "encrypted"}, file=PDF, password="made-up")
def lock_pdf(file: Path, password: str) -> None:
    from pypdf import PdfWriter

    writer = PdfWriter(clone_from=file)
    writer.encrypt(password, algorithm="AES-256")
    writer.write("locked.pdf")


@job(None, {"stamped.pdf": "DRAFT"}, file=PDF)
def stamp_pdf(file: Path) -> None:
    import tempfile

    from pypdf import PdfReader, PdfWriter
    from reportlab.pdfgen import canvas

    with tempfile.TemporaryDirectory() as folder:
        stamp = canvas.Canvas(f"{folder}/stamp.pdf")
        stamp.drawString(200, 400, "DRAFT")
        stamp.save()
        writer = PdfWriter(clone_from=file)
        for page in writer.pages:
            page.merge_page(PdfReader(f"{folder}/stamp.pdf").pages[0])
        writer.write("stamped.pdf")


@job(12.5, {"invoice.pdf": "Tea"}, items={"Tea": 3.5, "Cake": 9})
def invoice(items: dict[str, float]) -> float:
    from reportlab.lib.styles import getSampleStyleSheet
    from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

    title = Paragraph("Invoice", getSampleStyleSheet()["Title"])
    SimpleDocTemplate("invoice.pdf").build([title, Table([list(i) for i in items.items()])])
    return sum(items.values())


@job(None, {"certificate.pdf": "Łukasz"}, name="Łukasz")
def certificate(name: str) -> None:
    from reportlab.pdfbase import pdfmetrics
    from reportlab.pdfbase.ttfonts import TTFont
    from reportlab.pdfgen import canvas

    pdfmetrics.registerFont(TTFont("DejaVu", "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf"))
    pdf = canvas.Canvas("certificate.pdf")
    pdf.setFont("DejaVu", 30)
    pdf.drawString(100, 500, name)
    pdf.save()


@job(None, {"report.pdf": "3 pages"}, file=PDF)
def rotate_in_place(file: Path) -> None:
    from pypdf import PdfWriter

    writer = PdfWriter(clone_from=file)
    for page in writer.pages:
        page.rotate(90)
    with open(file, "wb") as out:
        writer.write(out)


@job(None, {"label.pdf": "A-17"}, sku="A-17")
def barcode_label(sku: str) -> None:
    from reportlab.graphics.barcode import code128
    from reportlab.pdfgen import canvas

    pdf = canvas.Canvas("label.pdf")
    code128.Code128(sku, humanReadable=True).drawOn(pdf, 50, 700)
    pdf.save()


@job({"text": ["Offer", "Dear {{name}}, welcome."], "cells": ["Salary", "100"]}, file=DOCX)
def read_word(file: Path) -> dict:
    from docx import Document

    document = Document(str(file))
    cells = [cell.text for table in document.tables for row in table.rows for cell in row.cells]
    return {"text": [p.text for p in document.paragraphs], "cells": cells}


@job(2, {"Ada.docx": "Dear Ada", "Bo.docx": "Dear Bo"}, template=DOCX, names=["Ada", "Bo"])
def mail_merge(template: Path, names: list[str]) -> int:
    import shutil

    from docx import Document

    for name in names:
        path = shutil.copy(template, f"{name}.docx")
        document = Document(path)
        for paragraph in document.paragraphs:
            paragraph.text = paragraph.text.replace("{{name}}", name)
        document.save(path)
    return len(names)


@job(ANYTHING, {"minutes.docx": "Hire two"}, points=["Hire two"])
def minutes(points: list[str]) -> str:
    from docx import Document

    document = Document()
    document.add_heading("Minutes", 0)
    for point in points:
        document.add_paragraph(point, style="List Bullet")
    path = Path("~/Documents/minutes.docx").expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    document.save(str(path))
    return str(path)


@job(None, {"letter_logo.docx": "media/image1.png"}, file=DOCX, logo=Sample("logo.png"))
def add_logo(file: Path, logo: Path) -> None:
    from docx import Document
    from docx.shared import Inches

    document = Document(str(file))
    document.add_picture(str(logo), width=Inches(1))
    document.save(str(file).replace(".docx", "_logo.docx"))


@job(2, {"talk.pptx": "Results"}, titles=["Goals", "Results"])
def make_slides(titles: list[str]) -> int:
    from pptx import Presentation

    deck = Presentation()
    for title in titles:
        deck.slides.add_slide(deck.slide_layouts[1]).shapes.title.text = title
    deck.save("talk.pptx")
    return len(deck.slides)


@job(["Kickoff"], file=Sample("deck.pptx"))
def slide_titles(file: Path) -> list[str]:
    from pptx import Presentation

    return [slide.shapes.title.text for slide in Presentation(str(file)).slides]
