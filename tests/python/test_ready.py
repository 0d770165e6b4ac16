"""Ready models from arrays, against what the trainer program predicted for the same files."""

import csv
import json
import pickle
import unittest
from pathlib import Path

import numpy as np

import libtrainer

FILES = Path(__file__).parent.parent / "files" / "release-0.1"


def load(task):
    expected = json.loads((FILES / task / "expected.json").read_text(encoding="utf-8"))
    return libtrainer.ReadyModel(FILES / task / "model.safetensors"), expected["output"]["predictions"]


def table(model, task, **only):
    """The rows of the task's file that have those values, and their inputs as numbers."""
    with open(FILES / task / "data.csv", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if only.items() <= row.items()]

    def number(name, text):
        return model.categories[name].index(text) if name in model.categories else float(text or "nan")

    return rows, np.array([[number(name, row[name]) for name in model.inputs] for row in rows])


class Ready(unittest.TestCase):
    def test_a_class_from_numbers_and_categories(self):
        model, expected = load("classify")
        self.assertEqual((model.task, model.inputs), ("classify", ["a", "b", "site"]))
        for row in expected[:5]:
            found = model.predict(table(model, "classify", id=row["id"])[1])
            self.assertEqual(found.labels, [row["label"]])
            self.assertAlmostEqual(found.values[0, model.outputs.index(row["label"])], row["probability"], 5)

    def test_a_class_from_text(self):
        model, expected = load("classify-text")
        for row in expected[:5]:
            found = model.predict(text=row["text"])
            self.assertEqual(found.labels, [row["label"]])
            self.assertAlmostEqual(found.values.max(), row["probability"], 5)

    def test_tags(self):
        model, expected = load("tag")
        sentence = [row for row in expected if row["sequence"] == 2]
        found = model.predict(words=[row["word"] for row in sentence])
        self.assertEqual(found.labels, [row["tag"] for row in sentence])

    def test_a_forecast_with_dates(self):
        model, expected = load("forecast")
        rows, values = table(model, "forecast", shop="b")
        found = model.predict(values, times=[row["date"] for row in rows])
        np.testing.assert_allclose(
            found.values, [[row["sales"]] for row in expected if row["shop"] == "b"], 1e-5
        )
        self.assertEqual(found.labels, [])

    def test_a_target_for_each_step_of_one_column(self):
        model, expected = load("regress")
        found = model.predict(table(model, "regress")[1][:, 0])
        np.testing.assert_allclose(found.values[:20, 0], [row["y"] for row in expected[:20]], 1e-5)

    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(libtrainer.DataError, "nothing"):
            libtrainer.ReadyModel(FILES / "nothing")
        model = load("classify")[0]
        for message, arguments in [
            ("a column for each", {"values": np.zeros((4, 2))}),
            ("each of 4 rows", {"values": np.zeros((4, 3)), "times": ["2024-01-01"]}),
            ("list of strings", {"words": "one word"}),
            ("NUL", {"text": "a\0b"}),
            (".", {"text": "this model takes numbers"}),
        ]:
            with self.subTest(message), self.assertRaisesRegex(libtrainer.InvalidArgument, message):
                model.predict(**arguments)
        with self.assertRaises(TypeError):  # or two objects would own one handle
            pickle.dumps(model)
