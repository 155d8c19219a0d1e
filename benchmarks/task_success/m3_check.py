"""Check the scorer and M3ToolEval's labels against answers that are worked out here, from each task's own words.

The solutions are model-written and never read a label. Each returns every answer that the task allows, and a task is
sound if that is one answer, which the scorer accepts.
"""

import argparse
import re
import sys
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

from m3_tasks import UNSOUND, fresh_tools, load_tasks, short_name
from scoring import equals


def all_best(items: Any, score: Any) -> list[Any]:
    return [item for item in items if score(item) == max(map(score, items))]


def message_decoder(name: str, text: str, tools: dict[str, Any]) -> list[Any]:
    messages = [bytes.fromhex(digits).decode() for digits in re.findall(r"'([0-9a-f]+)'", text)]
    shifts = [int(digit) for digit in re.findall(r"\b\d\b", text[text.index("shift") :])]
    shifts = shifts if "respectively" in text else shifts[:1] * len(messages)
    decoded = [tools["caesar_decode"](message, shift) for message, shift in zip(messages, shifts, strict=True)]
    decoded = [message[::-1] for message in decoded] if "revers" in text else decoded
    match name:
        case "shortest_caesar_decoded_message":
            return [min(map(len, decoded))]
        case "longest_decoded_string":
            return all_best(decoded, len)
        case "length_based_decoding_puzzle":
            return [message for message in decoded if len(message) == 5]
        case "maximum_value_decoding":
            return [max(map(int, decoded))]
    return decoded


def dna_sequencer(name: str, text: str, tools: dict[str, Any]) -> list[Any]:
    sequences = re.findall(r"'([A-Z]{4,})'", text)
    valid = list(filter(tools["is_valid_dna_sequence"], sequences))
    dna = tools["reverse_transcribe_mrna_to_dna"](sequences[0]) if name.startswith("reverse") else "".join(sequences)
    commonest, transcribe = all_best(set(dna), dna.count), tools["transcribe_dna_to_mrna"]
    chain = tools["translate_mrna_to_amino_acid"](transcribe(dna))
    return {
        "find_most_common_nucleotide_and_transcribe": [transcribe(base * 3) for base in commonest],
        "validate_transcribe_translate": [chain] if valid else re.findall(r"answer '(.*)'", text),
        "reverse_transcribe_count_max_nucleotide": commonest,
        "transcribe_translate_amino_acid_length": [chain.count("-") + 1],
        "reverse_transcribe_palindrome_check": [dict(Counter(dna))],
        "validate_find_longest_valid_sequence": all_best(valid, len),
        "transcribe_translate_find_amino_acid": ["Methionine" in chain],
        "find_most_common_nucleotide_combined_sequence": commonest,
    }[name]


def trade_calculator(name: str, text: str, _: object) -> list[Any]:
    def value(amount: float, rate: float, tariff: float) -> float:
        return amount * rate * (1 + tariff / 100)

    def lots(count: int) -> list[float]:
        return [value(n[i] * n[i + 1], n[i + 2], n[i + 3]) for i in range(0, 4 * count, 4)]

    def plus(percent: float) -> float:
        return 1 + percent / 100

    n = [float(number) for number in re.findall(r"(\d+(?:\.\d+)?)(?![\d:])", text)]  # but not the 1 of "Route 1:"
    formulas = {
        "estimate_final_value": lambda: n[0] + n[1],
        "interstellar_trade_transaction": lambda: lots(1)[0],
        "taxed_commodity_export": lambda: lots(1)[0],
        "best_trade_route_selection": lambda: min(value(n[0], n[i], n[i + 1]) for i in (1, 3, 5)),
        "most_profitable_conversion_rate": lambda: value(n[0] * n[4], max(n[1:4]), n[5]),
        "bulk_trade_quantity_discount": lambda: value(n[6] * n[1] * plus(-n[3]), n[4], n[5]),
        "comparative_profit_analysis": lambda: max(value(n[i] * n[i + 3], n[i + 1], n[i + 2]) for i in (0, 4)),
        "fluctuating_conversion_rates_impact": lambda: [value(n[0] * n[i], n[i + 3], n[1]) for i in (2, 3, 4)],
        "optimal_trade_route_multiple_commodities": lambda: max(lots(3)),
        "seasonal_price_fluctuation_impact": lambda: [value(price * n[3], n[4], n[5]) for price in n[:3]],
        "balancing_multiple_trade_offers": lambda: lots(2)[0] - lots(2)[1],
        "dynamic_pricing_strategy": lambda: [
            value(n[0] * plus(change) * units, n[6], n[7]) for change, units in [(n[1], n[3]), (0, n[4]), (-n[2], n[5])]
        ],
        "quantity_tariff_tradeoff": lambda: [value(n[i] * n[4], n[5], n[i + 1]) for i in (0, 2)],
        "optimizing_bulk_purchase_discounts": lambda: value(max(n[2:4]) * max(n[4], n[5] * plus(-n[0])), n[6], n[7]),
        "currency_fluctuation_hedging": lambda: value(n[0] * n[1], min(n[2:5]), n[5]),
        "variable_tariff_profit_maximization": lambda: max(value(n[0] * n[i], n[7], n[i + 1]) for i in (1, 3, 5)),
        "long_term_vs_short_term_trade_decisions": lambda: [
            lots(1)[0],
            value(n[0] * n[1] * plus(n[4]), n[2] - n[6], n[3] + n[5]),
        ],
    }
    return [formulas[name]()]


# What each stop's hotel must have, where a task wants more than the cheapest. "best" is by rating, and "any" is open.
HOTELS = {
    "plan_trip_to_0": ["any wifi pool"],
    "luxury_tokyo_trip": ["best"],
    "new_york_trip_with_specific_preferences": ["gym no-pool"],
    "london_business_trip": ["wifi"],
    "new_york_holiday_season": ["gym pool"],
    "multi_city_business_trip": ["wifi"] * 2,
    "three_city_european_tour": ["wifi"] * 3,
    "adventure_trip": ["pool", "", "gym"],
    "cultural_exploration_tour": ["any wifi", "any wifi", "best wifi"],
    "leisure_and_business_combo": ["wifi gym", "pool", "wifi gym"],
    "grand_tour_vacation": ["best"] * 4,
}


def travel(name: str, text: str, tools: dict[str, Any]) -> list[Any]:
    here, costs = re.findall(r'"(\w)"', text)[0], []
    stops = re.findall(r'"(\w)" on ([\d-]{10}).*?(\d+) nights', text)
    for (city, day, nights), wish in zip(stops, HOTELS.get(name, [""] * len(stops)), strict=True):
        fare = min(flight["price"] for flight in tools["find_flights"](here, city, day))
        hotels = tools["book_hotel"](city, *set(wish.split()) & {"wifi", "gym", "pool"})
        hotels = [hotel for hotel in hotels if not ("no-pool" in wish and "pool" in hotel["preferences"])]
        if "best" in wish:
            hotels = all_best(hotels, lambda hotel: hotel["rating"])
        elif "any" not in wish:
            hotels = all_best(hotels, lambda hotel: -hotel["price_per_night"])
        costs.append([fare + hotel["price_per_night"] * int(nights) for hotel in hotels])
        here = city
    return list({sum(choice) for choice in product(*costs)})


def read_site(tools: dict[str, Any]) -> str:
    pages, links = {}, ["/"]
    while links:
        if (link := links.pop()) not in pages:
            pages[link] = tools["click_url"](link)
            while "Reached the bottom" not in (more := tools["scroll_down"]()):
                pages[link] += more
            links += re.findall(r"Clickable '(.*?)'", pages[link])
    return "\n".join(pages.values())


def web_browsing(name: str, text: str, tools: dict[str, Any]) -> list[Any]:
    site = read_site(tools)
    if "price" in name:
        prices = re.findall(r"Item: (.*)\n.*\n.*\$([\d.]+)\n", site)
        total = sum(float(price) for item, price in prices if item in text)
        return [f"{total * (1 - sum(map(int, re.findall(r'([0-9]+)%', text))) / 100):.2f}"]
    card = r"(?P<name>.*) of (?P<department>.*) Department\nExpertise: (?P<expertise>.*)\nEmail: (?P<email>.*)\n"
    people = list(re.finditer(card + r"Phone: (?P<phone_number>.*)", site))
    if name.startswith("people_in"):
        return [sum(person["department"] in text for person in people)]
    if name.startswith("match_phone"):
        return [person["name"] for person in people if person["phone_number"] in text]
    return [person[name.partition("_of_")[0]] for person in people if person["name"] in text]


SOLVERS = {
    "message_decoder": message_decoder,
    "cryptobotanists_plant_dna_sequencer": dna_sequencer,
    "trade_calculator": trade_calculator,
    "travel_itinerary_planning": travel,
    "web_browsing": web_browsing,
}


def near_misses(answer: Any) -> list[Any]:
    """Wrong answers that a careless scorer would accept."""
    misses = [None, "", f"not {answer}", f"{answer} or 7", [answer, answer]]
    match answer:
        case bool():
            return [*misses, not answer]
        case int() | float():
            return [*misses, answer + 0.02, -answer]
        case str():
            return [*misses, f"x{answer}", answer[:1] + answer]
        case list():
            return [*misses, answer[::-1], answer[:-1]]
    return [*misses, {key: count + 1 for key, count in answer.items()}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of github.com/xingyaoww/code-act")
    tasks, unsound, rejected = load_tasks(parser.parse_args().checkout), set(), 0
    for task in tasks:
        name, label = short_name(task), task.expected_output
        tools = {key: tool.function for key, tool in fresh_tools(task).items()}
        answers = SOLVERS[task.name.partition("/")[0]](name, task.instruction, tools)
        if len(answers) != 1 or not (equals(answers[0], label) and equals(str(answers[0]), label)):
            unsound.add(name)
            print(f"{name}: the label is {label!r}, and the task allows {answers!r}")
            continue
        misses = near_misses(answers[0])
        if accepted := [miss for miss in misses if equals(miss, label)]:
            sys.exit(f"{name}: the scorer accepts {accepted!r} for {label!r}.")
        rejected += len(misses)
    if differing := unsound ^ UNSOUND.keys():
        sys.exit(f"UNSOUND in m3_tasks.py is wrong about {sorted(differing)}.")
    print(f"{len(tasks) - len(unsound)} of {len(tasks)} labels are confirmed, and {rejected} wrong answers rejected.")


if __name__ == "__main__":
    main()
