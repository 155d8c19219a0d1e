"""Two dozen questions about a small firm's tables, logs, JSON and text. The files are made from a fixed seed.

Each answer is worked out from the records that the files are written from, so it does not depend on parsing them.
"""

import csv
import json
import random
import statistics
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

Task = tuple[str, object]

NAMES = ["Amara", "Bjorn", "Carmen", "Dmitri", "Elif", "Farid", "Greta", "Hiro", "Imani", "Jonas", "Kavya", "Lucas"]
CITIES = ["Leeds", "Porto", "Ghent", "Turin"]
PRICES = {"keyboard": 45, "monitor": 180, "webcam": 60, "headset": 75, "dock": 120}


def write_tasks(folder: Path) -> list[Task]:
    """Write the files. The kinds of task take turns, so that a partial run has some of each."""
    rng = random.Random(2028)
    kinds = [write(folder, rng) for write in (orders, access_log, tickets, minutes, expenses, worker_log)]
    return [task for turn in zip(*kinds, strict=True) for task in turn]


def orders(folder: Path, rng: random.Random) -> list[Task]:
    customers = [{"customer_id": 100 + n, "name": name, "city": rng.choice(CITIES)} for n, name in enumerate(NAMES)]
    rows: list[dict[str, Any]] = []
    for number in range(80):
        product, quantity = rng.choice(list(PRICES)), rng.randint(1, 6)
        rows.append(
            {
                "order_id": 5000 + number,
                "date": date(2026, 1, 2) + timedelta(days=number * 3 // 2),
                "customer_id": rng.choice(customers)["customer_id"],
                "product": product,
                "quantity": quantity,
                "amount": quantity * PRICES[product],
                "status": rng.choices(["shipped", "cancelled", "pending"], [6, 2, 1])[0],
            }
        )
    write_table(folder / "orders.csv", rows)
    write_table(folder / "customers.csv", customers)
    in_porto = {customer["customer_id"] for customer in customers if customer["city"] == "Porto"}
    return [
        ("What is the total amount of all orders in orders.csv?", sum(row["amount"] for row in rows)),
        ("How many orders in orders.csv were cancelled?", sum(row["status"] == "cancelled" for row in rows)),
        (
            "How many units were ordered in March, according to orders.csv?",
            sum(row["quantity"] for row in rows if row["date"].month == 3),
        ),
        (
            "Using orders.csv and customers.csv, how many orders did customers in Porto place?",
            sum(row["customer_id"] in in_porto for row in rows),
        ),
    ]


def expenses(folder: Path, rng: random.Random) -> list[Task]:
    """As a spreadsheet exports it: capitals in the heading, quoted commas and empty cells."""
    rows: list[dict[str, Any]] = [
        {
            "Date": date(2026, 2, 1) + timedelta(days=number),
            "Employee": rng.choice(NAMES),
            "Category": rng.choice(["Travel", "Meals", "Software", "Office, misc."]),
            "Cost": rng.randint(500, 60000) / 100,
            "Approved by": rng.choice(["Noor", "Oskar", "Noor", ""]),
        }
        for number in range(45)
    ]
    write_table(folder / "expenses.csv", rows)
    spent: Counter[str] = Counter()
    for row in rows:
        spent[row["Employee"]] += row["Cost"]
    return [
        ("What is the median cost in expenses.csv?", statistics.median(row["Cost"] for row in rows)),
        ("Which employee spent the most in total, according to expenses.csv?", most_common(spent)),
        (
            "How much was spent on travel in expenses.csv?",
            round(sum(row["Cost"] for row in rows if row["Category"] == "Travel"), 2),
        ),
        ("How many expenses in expenses.csv has nobody approved?", sum(not row["Approved by"] for row in rows)),
    ]


def access_log(folder: Path, rng: random.Random) -> list[Task]:
    clients = [f"192.0.2.{host}" for host in rng.sample(range(2, 250), 17)]
    paths = ["/", "/login", "/api/orders", "/api/search", "/static/app.js"]
    hits = [
        (rng.choice(clients), rng.choice(paths), rng.choices([200, 404, 500], [8, 2, 1])[0], rng.randint(120, 9000))
        for _ in range(120)
    ]
    times = [datetime(2026, 3, 9, 8) + timedelta(seconds=97 * n) for n in range(len(hits))]
    lines = [
        f'{client} - - [{time:%d/%b/%Y:%H:%M:%S} +0000] "GET {path} HTTP/1.1" {code} {size}'
        for time, (client, path, code, size) in zip(times, hits, strict=True)
    ]
    write_lines(folder / "access.log", lines)
    return [
        ("How many requests in access.log got the status 404?", sum(code == 404 for _, _, code, _ in hits)),
        ("How many different IP addresses appear in access.log?", len({hit[0] for hit in hits})),
        ("Which IP address made the most requests in access.log?", most_common(Counter(hit[0] for hit in hits))),
        ("How many bytes were sent in all, according to access.log?", sum(size for *_, size in hits)),
    ]


def worker_log(folder: Path, rng: random.Random) -> list[Task]:
    jobs = [
        (rng.choice(["billing", "mailer", "export", "backup"]), rng.choices(["INFO", "WARNING", "ERROR"], [6, 2, 2])[0])
        for _ in range(70)
    ]
    durations = rng.sample(range(40, 5000), len(jobs))
    outcomes = {"INFO": "finished", "WARNING": "finished on a second try", "ERROR": "failed"}
    times = [datetime(2026, 3, 9, 22) + timedelta(seconds=211 * n) for n in range(len(jobs))]
    lines = [
        f"{times[n]} {level} [{service}] job {7100 + n} {outcomes[level]} in {durations[n]} ms"
        for n, (service, level) in enumerate(jobs)
    ]
    write_lines(folder / "worker.log", lines)
    errors = Counter(service for service, level in jobs if level == "ERROR")
    return [
        ("How many lines of worker.log have the level ERROR?", errors.total()),
        ("How many milliseconds did the slowest job in worker.log take?", max(durations)),
        ("Which service has the most errors in worker.log?", most_common(errors)),
        (
            "What is the number of the first job that failed in worker.log?",
            7100 + [level for _, level in jobs].index("ERROR"),
        ),
    ]


def tickets(folder: Path, rng: random.Random) -> list[Task]:
    records: list[dict[str, Any]] = [
        {
            "id": 300 + number,
            "status": rng.choice(["open", "closed", "closed"]),
            "assignee": {"name": rng.choice(NAMES[:6]), "team": "support"},
            "tags": rng.sample(["billing", "login", "bug", "mobile", "refund"], rng.randint(0, 3)),
            "hours": rng.randint(1, 16),
        }
        for number in range(40)
    ]
    (folder / "tickets.json").write_text(json.dumps(records, indent=2), encoding="utf-8")
    port = rng.randint(6000, 6999)
    config = {"app": {"name": "shop", "port": 8080}, "database": {"host": "db.example.com", "port": port, "pool": 12}}
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    return [
        ("Which port does the database use, according to config.json?", port),
        ("How many tickets in tickets.json are open?", sum(ticket["status"] == "open" for ticket in records)),
        ("How many tickets in tickets.json are tagged refund?", sum("refund" in ticket["tags"] for ticket in records)),
        (
            "Who is the assignee of the most tickets in tickets.json?",
            most_common(Counter(ticket["assignee"]["name"] for ticket in records)),
        ),
    ]


def minutes(folder: Path, rng: random.Random) -> list[Task]:
    budget, owners = rng.randrange(11000, 19000, 50), rng.sample(NAMES, 4)
    chores = ["renew the lease", "order the new laptops", "book the summer party", "update the price list"]
    lines = [
        "Operations meeting, 9 March 2026",
        "",
        f"The move to the second floor is on schedule. We agreed on a budget of {budget} euros for it,",
        "after the first offer of 21000 euros was turned down.",
        "Support had a quiet month, and nobody raised other business.",
        "",
        *(f"ACTION: {owner} will {chore}." for owner, chore in zip(owners, chores, strict=True)),
    ]
    write_lines(folder / "minutes.txt", lines)
    addresses = [f"{rng.choice(NAMES).lower()}@example.{rng.choice(['com', 'org', 'net'])}" for _ in range(50)]
    write_lines(folder / "subscribers.txt", [rng.choice([str.lower, str.capitalize])(text) for text in addresses])
    return [
        ("How many words does minutes.txt have?", sum(len(line.split()) for line in lines)),
        ("How many different addresses are in subscribers.txt, ignoring case?", len(set(addresses))),
        ("Who will order the new laptops, according to minutes.txt?", owners[1]),
        ("What budget was agreed for the move in minutes.txt? Give only the number.", budget),
    ]


def most_common(counts: Counter[str]) -> str:
    (first, top), (_, second) = counts.most_common(2)
    if top == second:
        raise ValueError("The question has two right answers: change the seed.")
    return first


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
