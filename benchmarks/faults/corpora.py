"""The text that the runs train on: public corpora, or sentences from a small grammar."""

import json
import random
import zlib
from pathlib import Path

Pair = tuple[str, str]
Corpora = dict[str, list[Pair]]

SUITES = ("report", "calibration")


def public(folder: Path, suite: str) -> Corpora:
    """Corpora in file order. The two suites share no sentence and no translation direction."""
    half = SUITES.index(suite)

    def mine(text: str) -> bool:
        return zlib.crc32(text.encode()) % 2 == half

    def table(name: str) -> list[Pair]:
        lines = (folder / name).read_text(encoding="utf-8").splitlines()
        return [(cells[0], cells[1]) for cells in (line.split("\t") for line in lines)]

    german = [pair for pair in table("tatoeba-en-de.tsv") if mine(pair[0]) and len(pair[0]) < 70]
    chinese = table("tatoeba-en-zh.tsv" if half else "tico19-en-zh.tsv")
    with (folder / "dolly.jsonl").open(encoding="utf-8") as file:
        dolly = [(row["instruction"], row["response"]) for row in map(json.loads, file)]
    dolly = [pair for pair in dolly if mine(pair[0])]
    return {
        "german": german if half else [(de, en) for en, de in german],
        "chinese": [pair for pair in chinese if len(pair[0]) < 130],
        "chat": [pair for pair in dolly if len(pair[0]) + len(pair[1]) < 230],
        "documents": [pair for pair in dolly if len(pair[1]) > 400],
    }


_SUBJECTS = [
    ("I", "Ich", "我"), ("We", "Wir", "我们"), ("The baker", "Der Bäcker", "面包师"),
    ("My sister", "Meine Schwester", "我姐姐"), ("The king", "Der König", "国王"),
    *((name, name, name) for name in ("Lena", "Omar", "Ravi", "Greta", "Pablo", "Yuki")),
]  # fmt: skip
_VERBS = [
    ("sold", "verkaufte", "卖了"), ("didn't buy", "kaufte nicht", "没买"),
    ("painted", "malte", "画了"), ("found", "fand", "找到了"), ("counted", "zählte", "数了"),
    ("ordered", "bestellte", "订了"), ("lost", "verlor", "丢了"), ("hid", "versteckte", "藏了"),
]  # fmt: skip
_THINGS = [
    ("apples", "Äpfel", "苹果"), ("books", "Bücher", "书"), ("chairs", "Stühle", "椅子"),
    ("keys", "Schlüssel", "钥匙"), ("lamps", "Lampen", "灯"), ("boats", "Boote", "船"),
    ("hats", "Hüte", "帽子"), ("clocks", "Uhren", "钟"), ("maps", "Karten", "地图"),
]  # fmt: skip
_TAILS = [
    ("in the garden", "in dem Garten", "在花园里"), ("after the storm", "nach dem Sturm", "风暴后"),
    ("with a friend", "mit einem Freund", "和朋友"), ("that night", "in der Nacht", "那天晚上"),
    ("for the school", "für die Schule", "为学校"), ("at the port", "an dem Hafen", "在港口"),
]  # fmt: skip


def generated(seed: int, count: int = 3000) -> Corpora:
    """Synthetic stand-ins for the public corpora, for tests. No figure comes from them."""
    rng = random.Random(seed)

    def sentence() -> list[str]:
        number = str(rng.randrange(2, 99))
        parts = [rng.choice(_SUBJECTS), rng.choice(_VERBS), (number,) * 3, rng.choice(_THINGS)]
        parts += rng.sample(_TAILS, rng.randrange(4))
        end = rng.choice(["..。", "..。", "..。", "??？"])
        return [("", " ")[i < 2].join(part[i] for part in parts) + end[i] for i in range(3)]

    rows = sorted(sentence() for _ in range(count))
    english = [row[0] for row in rows]
    return {
        "german": [(row[0], row[1]) for row in rows],
        "chinese": [(row[0], row[2]) for row in rows],
        "chat": [(text, rng.choice(english)) for text in english],
        "documents": [("", " ".join(rng.sample(english, 12))) for _ in range(count // 10)],
    }
