import pytest

from analyze.text.defects import answer_defect, is_refusal

QUESTION = "When does the shop open?"


@pytest.mark.parametrize(
    ("defect", "answers"),
    {
        "empty": ["", " \n\t", "\u200b\u3000"],
        "placeholder": [
            *("Hello {{name}}, we open at nine.", "{{ shop.hours }}", "您好{{姓名}}，九点开门。"),
            *("{answer}", "At ${opening_time}.", "Use the code {{variable}}.", "nan"),
            *("[Insert answer here]", "<p>Dear {{First Name}},</p>"),
        ],
        "markup-only": [
            *("<p></p>", '<div class="a"><br/>&nbsp;</div>', "<!-- answer -->"),
            *("```python\n```", "![](a.png)", "---\n***", "<think>\n\n</think>"),
        ],
        None: [
            *("9", "?", "👍", "None", "<p>At nine.</p>", "<closed>", "**Nine**", "```nine```"),
            *('{"opens": {"hour": 9}}', "The set {{a}, {b}} or {{a}}.", r"$\frac{{ab}}{2}$"),
            *("Yours, [Your Name]", "[]", "-"),
        ],
    }.items(),
)
def test_defects(defect, answers):
    assert {a: answer_defect(QUESTION, a) for a in answers} == dict.fromkeys(answers, defect)


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("Write an email template.", "Dear {{name}}, thank you."),
        ("How do I show a value in Vue?", "Write {{ message }} in the page."),
        ("How do I greet the user?", "Write `Hello {{name}}`."),
        ("How do I greet the user?", 'print(f"Hello {name}")'),
        ("How do I greet the user?", "Jinja replaces {{ name }} with the value."),
        ("写一个短信模板", "{{姓名}}您好，快递已到。"),
        ("Welcome back, {{name}}!", "Willkommen zurück, {{name}}!"),
        ("Which tag starts a new line?", "<br>"),
        ("用HTML写一个空段落", "<p></p>"),
        ("Remove the text: <b>hi</b>", "<b></b>"),
        ("What is O in Morse?", "---"),
    ],
)
def test_examples_about_templates_and_markup_are_sound(prompt, answer):
    assert answer_defect(prompt, answer) is None


def test_refusals():
    refusals = [
        "I'm sorry, but I can't assist with that request.",
        "As an AI language model, I do not have opinions.",
        "I cannot help with that.",
        "抱歉，我无法回答这个问题。",
        "作为一个AI语言模型，我不能提供医疗建议。",
    ]
    others = ["I can't help laughing.", "I'm sorry for your loss.", "对不起，我迟到了。", ""]
    assert list(filter(is_refusal, refusals + others)) == refusals
