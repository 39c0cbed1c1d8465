"""A small synthetic graph, made up for this package: a company's people, teams and places."""

import random
from itertools import product

import pandas as pd

PLACES = {
    "Europe": {"Portugal": ("Lisbon", "Porto"), "Poland": ("Warsaw", "Gdansk")},
    "Asia": {"Japan": ("Osaka", "Kyoto"), "Vietnam": ("Hanoi", "Hue")},
    "Americas": {"Chile": ("Santiago", "Temuco"), "Brazil": ("Recife", "Manaus")},
}
LANGUAGES = {
    "Portugal": "Portuguese",
    "Poland": "Polish",
    "Japan": "Japanese",
    "Vietnam": "Vietnamese",
    "Chile": "Spanish",
    "Brazil": "Portuguese",
}
SKILLS = {
    "Engineering": ("Python", "databases", "networking"),
    "Design": ("typography", "illustration", "animation"),
    "Finance": ("accounting", "auditing", "forecasting"),
}
ROLES = ("lead", "senior", "associate", "junior", "intern")


def example() -> pd.DataFrame:
    """Returns the triples. Where staff live, and what they speak and know, goes by their team."""
    chance = random.Random(0).random
    facts = []
    for continent, countries in PLACES.items():
        for country, cities in countries.items():
            facts += [
                (country, "located_in", continent),
                (country, "has_language", LANGUAGES[country]),
            ]
            facts += [(city, "located_in", country) for city in cities]
            for city, department in product(cities, SKILLS):
                team = f"{city} {department}"
                facts += [(team, "part_of", department), (team, "based_in", city)]
                for role in ROLES:
                    person = f"{team} {role}"
                    likely = [
                        ("lives_in", city),
                        ("citizen_of", country),
                        ("speaks", LANGUAGES[country]),
                    ]
                    likely += [("knows", skill) for skill in SKILLS[department]]
                    if role != "lead":
                        likely.append(("reports_to", f"{team} lead"))
                    facts.append((person, "member_of", team))
                    # Some true facts are left out, so that there is something to predict.
                    facts += [(person, *fact) for fact in likely if chance() < 0.9]
    return pd.DataFrame(facts, columns=["head", "relation", "tail"])
