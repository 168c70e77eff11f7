"""Prints the demo's predictions as a small table."""

import csv
import sys


def show(path: str) -> None:
    print(f"\n  {'penguin':<15}{'species':<17}{'sex':<14}weight")
    with open(path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            species = f"{row['species']} {float(row['species_probability']):.0%}"
            sex = f"{row['sex']} {float(row['sex_probabilities_' + row['sex']]):.0%}"
            print(f"  {row['name']:<15}{species:<17}{sex:<14}{float(row['body_mass_g']):,.0f} g")


if __name__ == "__main__":
    show(sys.argv[1])
