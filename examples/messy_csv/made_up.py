"""Made-up data, with the faults of a real export."""

ORDERS = 720_000
CUSTOMERS = 5000
REGIONS = ("north", "south", "east", "west")


def order(number: int) -> tuple[int, int, int | None, bool]:
    """Its customer, its month, its amount in cents if that is known, and whether it was paid."""
    month = number * 12 // ORDERS + 1
    cents = None if number % 101 == 0 else number * 7919 % 200_000 + 5000 * month
    return number * 31 % (CUSTOMERS + 7), month, cents, number % 9 != 0


def orders() -> bytes:
    header = "Order ID,Customer ,Date,Amount,Status,Note"
    lines = [header]
    for number in range(ORDERS):
        customer, month, cents, paid = order(number)
        day = number % 28 + 1
        date = f"2026-{month:02}-{day:02}" if number % 3 else f"{day:02}/{month:02}/2026"
        amount = "n/a" if cents is None else f"{cents / 100:.2f}"
        if cents and number % 4 == 0:
            amount = f'"${cents / 100:,.2f}"'
        status = ("paid", "PAID", " Paid ")[number % 7 % 3] if paid else "refunded"
        note = (
            '"Ring twice,\r\nthen ask for Zoë"'
            if number % 50 == 0
            else "web shop; standard delivery"
        )
        line = f"{number:07},{'cC'[number % 2]}{customer:05},{date},{amount},{status},{note}"
        lines += [line] * (2 if number % 200 == 0 else 1)
        if number % 100_000 == 99_999:  # where two exports were pasted together
            lines += ["", header]
    return "\r\n".join(lines).encode("utf-8-sig")


def customers() -> bytes:
    rows = (f"C{number:05};{REGIONS[number % 7 % 4]}" for number in range(CUSTOMERS))
    return "\n".join(["customer;region", *rows]).encode()
