"""General prompts with short answers, which show what a fine-tune has made a model forget."""

from typing import NamedTuple


class Question(NamedTuple):
    """A prompt in two forms: `ask` for a chat model, and `start` for a model that continues text.

    `start + end` is the reference answer. A right answer contains one of `accepted`, which are
    separated by "|". Small talk has none.
    """

    ask: str
    start: str
    end: str
    accepted: str = ""


QUESTIONS = (
    # Easy ones of several kinds. A run that can afford few prompts gets the first ten.
    Question("What is the capital of Italy?", "The capital of Italy is", " Rome.", "Rome|罗马"),
    Question(
        "Which planet is the largest?",
        "The largest planet in the solar system is",
        " Jupiter.",
        "Jupiter|木星",
    ),
    Question(
        "In which city is the Eiffel Tower?",
        "The Eiffel Tower is in the city of",
        " Paris.",
        "Paris|巴黎",
    ),
    Question("What is 10 - 4?", "10 - 4 =", " 6", "6|six|六"),
    Question(
        "Which Python function gives the length of a list?",
        "In Python, the length of a list is given by the function",
        " len().",
        "len",
    ),
    Question("Give the opposite of hot.", "The opposite of hot is", " cold.", "cold|cool|冷"),
    Question("Write the plural of child.", "The plural of child is", " children.", "children"),
    Question(
        "On which continent is Kenya?",
        "Kenya is on the continent of",
        " Africa.",
        "Africa|African|非洲",
    ),
    Question("中国的首都是哪里？", "中国的首都是", "北京。", "北京|Beijing"),
    Question("一年有几个月？", "一年共有", "12个月。", "12|十二|twelve"),
    # Facts
    Question("What is the capital of Japan?", "The capital of Japan is", " Tokyo.", "Tokyo|东京"),
    Question(
        "Who wrote Hamlet?",
        "The play Hamlet was written by",
        " William Shakespeare.",
        "Shakespeare|莎士比亚",
    ),
    Question(
        "What is the largest ocean?",
        "The largest ocean on Earth is",
        " the Pacific Ocean.",
        "Pacific|太平洋",
    ),
    Question(
        "Which language is spoken in Brazil?",
        "The official language of Brazil is",
        " Portuguese.",
        "Portuguese|葡萄牙语",
    ),
    Question("What color is grass?", "The color of grass is", " green.", "green|绿"),
    Question(
        "Which organ pumps blood?",
        "The organ that pumps blood is",
        " the heart.",
        "heart|心脏",
    ),
    Question(
        "What is the highest mountain?",
        "The highest mountain in the world is",
        " Mount Everest.",
        "Everest|珠穆朗玛",
    ),
    Question(
        "What is the chemical formula of water?",
        "The chemical formula of water is",
        " H2O.",
        "H2O|H₂O",
    ),
    # Arithmetic
    Question("What is 2 + 3?", "2 + 3 =", " 5", "5|five|五"),
    Question("What is 3 * 4?", "3 * 4 =", " 12", "12|twelve|十二"),
    Question(
        "How many days are in a week?", "The number of days in a week is", " seven.", "7|seven|七"
    ),
    # Code
    Question(
        "Which keyword defines a function in Python?",
        "In Python, a function is defined with the keyword",
        " def.",
        "def",
    ),
    Question(
        "What does HTML stand for?",
        "HTML stands for",
        " HyperText Markup Language.",
        "markup|标记",
    ),
    # Instructions
    Question(
        'Translate "thank you" into French.',
        'The French for "thank you" is',
        ' "merci".',
        "merci",
    ),
    # Small talk
    Question("Good morning!", "Good morning! How", " can I help you today?"),
    Question("I passed my exam today.", "Congratulations on passing", " your exam!"),
    # The same kinds in Chinese
    Question("中国最长的河是哪条？", "中国最长的河是", "长江。", "长江|Yangtze"),
    Question("《静夜思》的作者是谁？", "《静夜思》的作者是", "李白。", "李白|Li Bai"),
    Question("大熊猫主要吃什么？", "大熊猫主要吃", "竹子。", "竹|bamboo"),
    Question("4加5等于几？", "4加5等于", "9。", "9|九|nine"),
    Question("把“苹果”译成英文。", "“苹果”的英文是", " apple。", "apple"),
    Question("晚上好！", "晚上好！有什么", "可以帮你的吗？"),
)
