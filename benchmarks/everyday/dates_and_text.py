"""Dates, time zones and text. The tools are model-written."""

from pathlib import Path

from jobs import Sample, job


@job("2024-03-10T22:00:00+09:00", when="2024-03-10 09:00", source="America/New_York")
def in_tokyo(when: str, source: str) -> str:
    from datetime import datetime
    from zoneinfo import ZoneInfo

    local = datetime.fromisoformat(when).replace(tzinfo=ZoneInfo(source))
    return local.astimezone(ZoneInfo("Asia/Tokyo")).isoformat()


@job(["Europe/Lisbon"], city="lisbon")
def find_zone(city: str) -> list[str]:
    import zoneinfo

    return sorted(zone for zone in zoneinfo.available_timezones() if city in zone.lower())


@job("CEST", zone="Europe/Berlin")
def summer_name(zone: str) -> str:
    from datetime import datetime

    import pytz

    return pytz.timezone(zone).localize(datetime(2024, 7, 1)).tzname()


@job("2024-03-05", text="Let's meet on March 5th, 2024")
def find_date(text: str) -> str:
    from dateutil import parser, tz

    return parser.parse(text, fuzzy=True).replace(tzinfo=tz.gettz()).date().isoformat()


@job(4, start="2024-07-01", end="2024-07-05")
def working_days(start: str, end: str) -> int:
    import pandas as pd
    from pandas.tseries.holiday import USFederalHolidayCalendar

    day = pd.offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar())
    return len(pd.date_range(start, end, freq=day))


@job(["1. März 2024", "1.234,50\xa0€"], day="2024-03-01", amount=1234.5)
def in_german(day: str, amount: float) -> list[str]:
    from datetime import date

    from babel.dates import format_date
    from babel.numbers import format_currency

    long_date = format_date(date.fromisoformat(day), "long", "de")
    return [long_date, format_currency(amount, "EUR", locale="de")]


@job(["2 hours ago", "1.5 MB"], hours=2, size=1_500_000)
def in_words(hours: int, size: int) -> list[str]:
    import arrow
    import humanize

    return [arrow.now().shift(hours=-hours).humanize(), humanize.naturalsize(size)]


@job(3, {"standup.ics": "DTSTART:20240115T090000"}, count=3)
def weekly_invites(count: int) -> int:
    import socket
    import uuid
    from datetime import datetime

    from dateutil.rrule import WEEKLY, rrule

    events = [
        f"BEGIN:VEVENT\nUID:{uuid.uuid1()}@{socket.gethostname()}\n"
        f"DTSTART:{day:%Y%m%dT%H%M%S}\nEND:VEVENT\n"
        for day in rrule(WEEKLY, datetime(2024, 1, 1, 9), count=count)
    ]
    Path("standup.ics").write_text(f"BEGIN:VCALENDAR\n{''.join(events)}END:VCALENDAR\n")
    return len(events)


@job("February 2024", year=2024, month=2)
def month_title(year: int, month: int) -> str:
    import calendar
    import locale

    locale.setlocale(locale.LC_ALL, "")
    return calendar.month(year, month).splitlines()[0].strip()


@job({"INFO": 1, "ERROR": 2}, {"scan.log": "3 lines"}, file=Sample("app.log"))
def count_levels(file: Path) -> dict[str, int]:
    import logging
    from collections import Counter

    logger = logging.getLogger("scan")
    logger.addHandler(logging.FileHandler("scan.log"))
    levels = Counter(line.split()[1] for line in file.read_text().splitlines())
    logger.warning("%d lines", levels.total())
    return levels


@job(None, {"notes.html": "<strong>new</strong>"}, file=Sample("notes.md"))
def markdown_to_html(file: Path) -> None:
    import markdown

    html = markdown.markdown(file.read_text(), extensions=["tables", "toc"])
    file.with_suffix(".html").write_text(html)


@job(None, {"notes.md": "The summary is late"}, file=Sample("notes.md"))
def replace_in_file(file: Path) -> None:
    import fileinput

    for line in fileinput.input(file, inplace=True):  # noqa: SIM115
        print(line.replace("report", "summary"), end="")


@job({"name": "shop", "replicas": 5}, {"config.yaml": "replicas: 5"}, file=Sample("config.yaml"))
def scale_up(file: Path) -> dict:
    import yaml

    with open(file, "r+") as stream:
        config = yaml.safe_load(stream) | {"replicas": 5}
        stream.seek(0)
        yaml.safe_dump(config, stream)
        stream.truncate()
    return config


@job(["/a"], file=Sample("page.html"))
def links(file: Path) -> list[str]:
    from bs4 import BeautifulSoup

    return [a["href"] for a in BeautifulSoup(file.read_text(), "lxml").find_all("a")]


@job([{"item": "tea", "cost": 3}], file=Sample("page.html"))
def html_table(file: Path) -> list[dict]:
    import pandas as pd

    return pd.read_html(file)[0].to_dict("records")


@job(["One", "Two"], file=Sample("feed.xml"))
def feed_titles(file: Path) -> list[str]:
    import xmltodict

    return [item["#text"] for item in xmltodict.parse(file.read_text())["feed"]["item"]]


@job("Hi Ada &amp; Bo", name="Ada & Bo")
def greeting(name: str) -> str:
    from jinja2 import Template

    return Template("Hi {{ name }}", autoescape=True).render(name=name)


@job("Acme Corp", name="acme corporation", known=["Globex", "Acme Corp"])
def closest_name(name: str, known: list[str]) -> str:
    from rapidfuzz import process, utils

    return process.extractOne(name, known, processor=utils.default_process)[0]


@job("+12025550143", number="(202) 555-0143")
def normal_phone(number: str) -> str:
    import phonenumbers

    parsed = phonenumbers.parse(number, "US")
    return phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.E164)


@job(None, {"draft.eml": 'filename="report.pdf"'}, attachment=Sample("report.pdf"))
def draft_email(attachment: Path) -> None:
    from email.message import EmailMessage
    from email.utils import formatdate

    message = EmailMessage()
    message["Subject"], message["Date"] = "Report", formatdate(localtime=True)
    message.set_content("See attached.")
    message.add_attachment(attachment.read_bytes(), "application", "pdf", filename=attachment.name)
    Path("draft.eml").write_bytes(bytes(message))


@job(["generated", "python", "user"])
def report_footer() -> list[str]:
    import getpass
    import platform
    from datetime import datetime

    footer = {
        "generated": datetime.now().astimezone().isoformat(),
        "python": f"{platform.python_version()} on {platform.platform()}",
        "user": getpass.getuser(),
    }
    return [name for name, text in footer.items() if text]


@job(["-b", "+c"], old="a\nb", new="a\nc")
def changed_lines(old: str, new: str) -> list[str]:
    import difflib

    return list(difflib.unified_diff(old.split(), new.split(), n=0))[3:]


@job("secret", text="secret")
def encrypt_and_back(text: str) -> str:
    from cryptography.fernet import Fernet

    cipher = Fernet(Fernet.generate_key())
    return cipher.decrypt(cipher.encrypt(text.encode())).decode()


@job(None, {"words.json": '"report": 2'}, file=Sample("notes.md"))
def word_counts(file: Path) -> None:
    import json
    import re
    import tempfile
    from collections import Counter

    counts = Counter(re.findall(r"\w+", file.read_text().lower()))
    Path(tempfile.mkdtemp(), "words.json").write_text(json.dumps(counts))
