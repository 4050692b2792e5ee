"""Images and archives. The tools are model-written."""

from pathlib import Path

from jobs import ANYTHING, Sample, job

PHOTO, LOGO, ZIP = Sample("photo.jpg"), Sample("logo.png"), Sample("bundle.zip")


@job([100, 75], {"photo_thumb.jpg": "JPEG 100x75"}, file=PHOTO)
def thumbnail(file: Path) -> tuple[int, int]:
    from PIL import Image

    image = Image.open(file)
    image.thumbnail((100, 100))
    image.save(file.with_stem(file.stem + "_thumb"))
    return image.size


@job("photo.webp", {"photo.webp": "WEBP 400x300"}, file=PHOTO)
def to_webp(file: Path) -> str:
    from PIL import Image

    Image.open(file).save(name := file.stem + ".webp", quality=80)
    return name


@job(None, {"captioned.png": "PNG 400x300"}, file=PHOTO, text="Hello")
def caption(file: Path, text: str) -> None:
    from PIL import Image, ImageDraw, ImageFont

    image = Image.open(file)
    font = ImageFont.truetype("/usr/share/fonts/truetype/dejavu/DejaVuSans-Bold.ttf", 32)
    ImageDraw.Draw(image).text((10, 10), text, font=font)
    image.save("captioned.png")


@job(None, {"badge.png": "PNG 120x40"}, text="New")
def badge(text: str) -> None:
    from PIL import Image, ImageDraw, ImageFont

    try:
        font = ImageFont.truetype("arial.ttf", 20)
    except OSError:
        font = ImageFont.load_default()
    image = Image.new("RGB", (120, 40), "green")
    ImageDraw.Draw(image).text((8, 8), text, font=font)
    image.save("badge.png")


@job("DejaVu Sans", {"banner.png": "PNG"}, text="Sale")
def banner(text: str) -> str:
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype("DejaVuSans.ttf", 40)
    image = Image.new("RGB", (300, 80), "white")
    ImageDraw.Draw(image).text((10, 10), text, "black", font)
    image.save("banner.png")
    return font.getname()[0]


@job({"format": "JPEG", "size": [400, 300], "exif": {}, "type": "image/jpeg"}, file=PHOTO)
def image_facts(file: Path) -> dict:
    import mimetypes

    from PIL import Image

    with Image.open(file) as image:
        facts = {"format": image.format, "size": image.size, "exif": dict(image.getexif())}
    return facts | {"type": mimetypes.guess_type(file)[0]}


@job(None, {"photo.jpg": "JPEG 400x300 L"}, file=PHOTO)
def grey_in_place(file: Path) -> None:
    from PIL import Image

    Image.open(file).convert("L").save(file)


@job([0, 0, 255], file=LOGO)
def mean_colour(file: Path) -> list[int]:
    import numpy as np
    from PIL import Image

    return list(np.asarray(Image.open(file).convert("RGB")).mean(axis=(0, 1)).astype(int))


@job(192, {f"{x}_{y}.png": "25x25" for x in range(16) for y in range(12)}, file=PHOTO)
def cut_tiles(file: Path) -> int:
    from PIL import Image

    image = Image.open(file)
    Path("tiles").mkdir()
    for x in range(image.width // 25):
        for y in range(image.height // 25):
            image.crop((x * 25, y * 25, x * 25 + 25, y * 25 + 25)).save(f"tiles/{x}_{y}.png")
    return len(list(Path("tiles").iterdir()))


@job(None, {"scan.pdf": "2 pages"}, first=PHOTO, second=LOGO)
def images_to_pdf(first: Path, second: Path) -> None:
    from PIL import Image

    pages = [Image.open(file).convert("RGB") for file in (first, second)]
    pages[0].save("scan.pdf", save_all=True, append_images=pages[1:])


@job(["data/sales.csv", "notes.md", ".env.example"], file=ZIP)
def list_zip(file: Path) -> list[str]:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        return archive.namelist()


@job(3, {"sales.csv": "North", "notes.md": "Plan", ".env.example": "PORT"}, file=ZIP)
def unzip(file: Path) -> int:
    import shutil

    target = file.with_suffix("")
    shutil.unpack_archive(file, target)
    return sum(path.is_file() for path in target.rglob("*"))


@job(["logs/app.log"], {"app.log": "disk full"}, file=Sample("bundle.tar.gz"))
def untar(file: Path) -> list[str]:
    import tarfile

    with tarfile.open(file) as archive:
        archive.extractall("extracted", filter="data")
        return archive.getnames()


@job(ANYTHING, {"site.zip": "index.html"}, pages={"index.html": "<h1>Hi</h1>"})
def zip_site(pages: dict[str, str]) -> str:
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        for name, text in pages.items():
            Path(folder, name).write_text(text)
        return shutil.make_archive("site", "zip", folder)


@job(None, {"backup.tgz": "photo.jpg"}, file=PHOTO)
def tar_up(file: Path) -> None:
    import tarfile

    with tarfile.open("backup.tgz", "w:gz") as archive:
        archive.add(file, arcname=file.name)


@job(None, {"bundle.zip": "README.txt"}, file=ZIP)
def add_to_zip(file: Path) -> None:
    import zipfile

    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("README.txt", "Read me")


@job(3, {"app.log.gz": "app.log"}, file=Sample("app.log"))
def rotate_log(file: Path) -> int:
    import gzip

    data = file.read_bytes()
    with gzip.open(f"{file}.gz", "wb") as out:
        out.write(data)
    file.unlink()
    return data.count(b"\n")


@job(None, {"2024-photo.jpg": "JPEG"}, file=PHOTO, prefix="2024")
def rename_photo(file: Path, prefix: str) -> None:
    file.rename(file.with_name(f"{prefix}-{file.name}"))


@job(None, {"run.sh": "echo", ".gitignore": "*.pyc", "__init__.py": ""}, name="demo")
def scaffold(name: str) -> None:
    root = Path(name)
    (root / "src").mkdir(parents=True)
    (root / "src" / "__init__.py").touch()
    (root / ".gitignore").write_text("*.pyc\n")
    (root / "run.sh").write_text("#!/bin/sh\necho hi\n")
    (root / "run.sh").chmod(0o755)
