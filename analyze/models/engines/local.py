"""The base of engines that run in this process, and tokenize with a transformers tokenizer."""

from typing import Any

from analyze.models.engines.base import Engine, TemplateError


class LocalEngine(Engine):
    """Makes prompts as a user of transformers does. `tokenizer` is None if there is none."""

    tokenizer: Any = None

    def encode(self, text: str) -> list[int] | None:
        return None if self.tokenizer is None else list(self.tokenizer(text)["input_ids"])

    def encode_chat(self, arguments: dict[str, Any]) -> list[int] | None:
        if self.tokenizer is None:
            return None
        if not self.tokenizer.chat_template:
            raise TemplateError
        # A dump is data: it may not bring a template of its own.
        fixed = {"chat_template": None, "add_generation_prompt": True, "tokenize": False}
        try:
            text = self.tokenizer.apply_chat_template(**arguments | fixed)
        except Exception as error:  # a template can raise anything
            raise TemplateError(str(error) or repr(error)) from error
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])
