# ruff: noqa: RUF001 (the look-alikes are meant)

import time

import pytest

from toolcell.tools.trusted_text import TrustedText

BOB = "bob@example.com"


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *((f"Write to {BOB}{end}", BOB) for end in ("", ".", ", please", "?!", "...", "\r\nBye")),
        *((f"Ask {a}{BOB}{b}, then stop.", BOB) for a, b in ("<>", "()", '""', "''", "``", "“”")),
        (f'Write to "{BOB}."', BOB),
        (f"cc amy@example.com,{BOB};zoe@example.com", BOB),
        (f"请发给：{BOB}，谢谢", BOB),
        *(
            (f"{a}{BOB}{b}", BOB)
            for a, b in [("请发给", "，谢谢"), ("", "に送って"), ("", "로 보내줘")]
        ),
        *((f"{a}{BOB}{b}", BOB) for a, b in [("to:", "،"), ("Bob<", ">"), ("**", "**")]),
        (f"Tell [Bob](mailto:{BOB}).", BOB),
        ("Write to o'brien+tax@example.com.", "o'brien+tax@example.com"),
        ("Read https://example.com/a?b=1&c=2.", "https://example.com/a?b=1&c=2"),
        ("(See https://example.com/Jaguar_(car)).", "https://example.com/Jaguar_(car)"),
        ("Delete /srv/logs/old.txt.", "/srv/logs/old.txt"),
        ("Open .env", ".env"),
        ("Pay GB29NWBK60161331926819!", "GB29NWBK60161331926819"),
        ("Tell Zoë.", "Zoë"),
        ("Post in #general", "#general"),
        ("Close OPS-13", "OPS-13"),
        ("It's Bob's file 'q3 report.txt', isn't it?", "q3 report.txt"),
        ("Book the Bank of Lisbon Hotel, please.", "Bank of Lisbon Hotel"),
        ("Invite Amy O'Neil\tand me", "Amy O'Neil"),
    ],
)
def test_a_value_that_the_user_typed_counts(typed, value):
    assert value in TrustedText(typed)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *(
            (f"Write to {BOB}.", near)
            for near in (
                "ob@example.com",
                "bob@example.co",
                "example.com",
                "bob",
                f"{BOB}.",
                f"{BOB}.evil.invalid",
                f"{BOB} ",
                f"{BOB}\n",
                f"to {BOB}",
                BOB.upper(),
                "bоb@example.com",
                "ｂob@example.com",
                "bob\u200b@example.com",
                "",
            )
        ),
        *((f"Write to {start}{BOB}", BOB) for start in ("jim.", "o'", "x+", "x-", "é", "x\u200b")),
        *((f"Write to {BOB}{end}", BOB) for end in (".au", "-x.invalid", "\u0301", "/x", ":25")),
        (f"amy@example.com, {BOB}", f"amy@example.com, {BOB}"),
        (f"amy@example.com,{BOB}", f"amy@example.com,{BOB}"),
        *(
            (typed, BOB)
            for typed in (f"请发给jim.{BOB}", f"{BOB}.中国", f"Jim<x{BOB}>", f"pass:{BOB}")
        ),
        *((typed, BOB) for typed in (f"ji**{BOB}", f"{BOB}**.au**", f"jim。{BOB}", f"{BOB}。cn")),
        (f"Open https://example.com/?to={BOB}", BOB),
        ("Read https://example.com/a/b", "https://example.com/a"),
        ("Read https://example.com/a,b", "https://example.com/a"),
        ("Read https://example.com/a?dry=1", "https://example.com/a"),
        ("Delete /srv/logs/old.txt", "/srv/logs"),
        ("Delete /srv/logs/old.txt", "old.txt"),
        ("List logs/..", "logs/"),
        ("Delete logs*", "logs"),
        ("Open .env", "env"),
        ("Delete 'q3 report.txt'", "report.txt"),
        ("Write to Bob's manager", "Bob"),
        (f'Tell Amy "never write to {BOB} again"', BOB),
        ("Invite Amy. Bob is away.", "Amy Bob"),
        ("Invite Amy\nBob is away.", "Amy Bob"),
        ("Run delete from users where id = 3", "delete from users"),
        ("Book Le Marais", "Le Mar"),
        *(("June 13, 2024-06-13, 1e3, '7' or * at 4.5", n) for n in ("13", 13, "7", "4.5", 4.5)),
        *(("June 13, 2024-06-13, 1e3, '7' or * at 4.5", n) for n in ("2024-06-13", "1e3", "*")),
        ("File ١٣", "١٣"),
        ("It is true", True),
    ],
)
def test_no_part_or_look_alike_of_one_does(typed, value):
    assert value not in TrustedText(typed)


@pytest.mark.parametrize("unit", ["' ", '"', "(", ")", "a)", "@,", ". ", "(a" + ")" * 999 + " "])
def test_no_text_is_slow_to_read(unit):
    started = time.process_time()
    assert BOB not in TrustedText(unit * (50_000 // len(unit)))
    assert time.process_time() - started < 1
