import io

import pytest
from PIL import Image

from support import authors
from support.authors import run
from support.server import ok

author = authors.author

PRELUDE = """
import warnings
import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
from PIL import Image, ImageDraw
warnings.simplefilter("ignore")
def fill(color):
    plt.gca().set_facecolor(color)
    return plt.gca()
"""
RED, BLUE = (255, 0, 0), (0, 0, 255)
DRAWN = {
    "show twice": ("None", "fill('r'); plt.show(); plt.plot(); fill('b'); plt.show()", [RED, BLUE]),
    "figure": ("plt.Figure", "return fill('r').figure", [RED]),
    "axes": ("plt.Axes", "return fill('r')", [RED]),
    "pyplot": ("object", "fill('r'); return plt", [RED]),
    "show, then return": ("plt.Figure", "fill('r'); plt.show(); return plt.gcf()", [RED]),
    "show, then save": ("None", "fill('r'); plt.show(); plt.savefig('x.png')", [RED, RED]),
    "image": ("Image.Image", "return Image.new('RGB', (9, 9), 'red').convert('CMYK')", [RED]),
    "image shown": ("None", "Image.new('RGB', (9, 9), 'blue').show()", [BLUE]),
}


def center(user, file):
    image = Image.open(io.BytesIO(user.get(f"/files/{file['id']}/content").content))
    assert image.format == "PNG"
    return image.convert("RGB").getpixel((image.width // 2, image.height // 2))


@pytest.mark.parametrize(("hint", "body", "colors"), DRAWN.values(), ids=DRAWN)
def test_a_picture_comes_back_as_a_png(author, hint, body, colors):
    reply = ok(run(author, f"{PRELUDE}\ndef draw() -> {hint}:\n    {body}"))
    assert [center(author, file) for file in reply["files"]] == colors
    assert reply["result"] == (None if hint == "None" else reply["files"][0]["path"])


def test_a_figure_does_not_outlast_its_call(author):
    author.add(f"{PRELUDE}\ndef draw() -> int:\n    plt.plot([1])\n    return len(plt.gca().lines)")
    assert {ok(author.call("draw"))["result"] for _ in range(6)} == {1}


@pytest.mark.parametrize(
    "body",
    [
        "plt.title(text); plt.savefig('a.png')",
        "plt.title(text + ' $m^2$'); plt.savefig('a.png')",
        "ImageDraw.Draw(Image.new('L', (9, 9))).text((0, 0), text)",
    ],
)
def test_missing_glyphs_warn_in_the_reply(author, body):
    author.add(f"{PRELUDE}\ndef draw(text: str) -> int:\n    {body}\n    return 1")
    [warning] = ok(author.call("draw", {"text": "a \U00013000"}))["warnings"]
    assert "no glyph for '\U00013000'" in warning
    assert not ok(author.call("draw", {"text": "a ©"})).get("warnings")


def test_a_character_that_the_font_lacks_is_drawn_with_a_font_that_has_it(author):
    author.add(f"""{PRELUDE}
def draw(text: str) -> plt.Figure:
    return plt.title(text, family="DejaVu Sans", math_fontfamily="stix").figure
""")
    # Of matplotlib's own fonts, only STIX has this hiragana.
    assert not ok(author.call("draw", {"text": "a \u306e"})).get("warnings")
    # The fonts of formulas lack Georgian.
    assert not ok(author.call("draw", {"text": "\u10d0 $m^2$"})).get("warnings")
