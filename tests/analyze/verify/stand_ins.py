"""Stand-ins for vLLM, SGLang and Ollama, written from each project's source."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch

from tests.analyze.verify import runs


@contextmanager
def serving(respond):
    """Yield a local server's URL. `respond(path, body, headers)` gives a status and a reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply, *headers = respond(self.path, json.loads(data or "null"), self.headers)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class StandIn:
    """Serves `model` as "tuned". Subclasses have a method for each path."""

    def __init__(self, model, template=runs.TEMPLATE, stop=runs.END, base=None):
        self.models = {"tuned": model} | ({"base": base} if base else {})
        self.words, self.stop = runs.tokenizer(template), stop

    def __call__(self, path, body, headers):
        route = getattr(self, path.strip("/").replace("/", "_"), None)
        if route is None:
            return 404, {"detail": "Not Found"}
        try:
            return 200, route(body)
        except ValueError as error:
            return 400, {"error": {"message": str(error), "type": "BadRequestError", "code": 400}}

    def v1_models(self, _):
        parents = {"tuned": "base" if "base" in self.models else None, "base": None}
        cards = [{"id": n, "owned_by": self.owner, "parent": parents[n]} for n in self.models]
        return {"object": "list", "data": cards}

    def prompt_of(self, body):
        if "messages" not in body:
            return self.words.encode(body["prompt"])
        options = {"add_generation_prompt": True, "tokenize": False}
        return self.words.encode(self.words.apply_chat_template(body["messages"], **options))

    def logprobs(self, name, ids):
        with torch.no_grad():
            return self.models[name](torch.tensor([ids])).logits[0].log_softmax(-1)

    def greedy(self, name, prompt, limit, bias=None):
        new = []
        while len(new) < limit and new[-1:] != [self.stop]:
            row = self.logprobs(name, prompt + new)[-1]
            for token, amount in (bias or {}).items():
                row[int(token)] += amount
            new.append(int(row.argmax()))
        return new, "stop" if new[-1] == self.stop else "length"


class Vllm(StandIn):
    owner = "vllm"

    def tokenize(self, body):
        ids = self.prompt_of(body)
        return {"count": len(ids), "max_model_len": 256, "tokens": ids, "token_strs": None}

    def v1_completions(self, body):
        name, ids = body["model"], body["prompt"]
        new, reason = self.greedy(name, ids, body["max_tokens"], body.get("logit_bias"))
        choice = {"text": self.words.decode(new), "finish_reason": reason, "logprobs": None}
        if body.get("logprobs") is not None:
            as_ids = body.get("return_tokens_as_token_ids")
            tokens = [f"token_id:{i}" if as_ids else self.words.decode([i]) for i in new]
            choice["logprobs"] = {"tokens": tokens}
        if body.get("prompt_logprobs") is not None:
            choice["prompt_logprobs"] = [None] + [
                {
                    i: {"logprob": row[i].item(), "rank": int((row > row[i]).sum()) + 1}
                    for i in (token, *row.topk(body["prompt_logprobs"]).indices.tolist())
                }
                for token, row in zip(ids[1:], self.logprobs(name, ids), strict=False)
            ]
        return {"choices": [choice]}


class Sglang(StandIn):
    owner = "sglang"
    tokenize = Vllm.tokenize

    def generate(self, body):
        name = body.get("lora_path") or ("base" if "base" in self.models else "tuned")
        ids, sampling = body["input_ids"], body["sampling_params"]
        new, reason = self.greedy(name, ids, sampling["max_new_tokens"], sampling.get("logit_bias"))
        info = {"finish_reason": {"type": reason}}
        if body["return_logprob"]:
            rows = [None, *self.logprobs(name, ids + new)]
            given = [
                [None if row is None else row[token].item(), token, None]
                for token, row in zip(ids + new, rows, strict=False)
            ]
            top = [None] + [[[row.max().item(), int(row.argmax()), None]] for row in rows[1:]]
            prompt = slice(body.get("logprob_start_len", len(ids) - 1), len(ids))
            info |= {"input_token_logprobs": given[prompt], "input_top_logprobs": top[prompt]}
            info["output_token_logprobs"] = given[len(ids) :]
        return {"text": self.words.decode(new), "meta_info": info}


class Ollama(StandIn):
    owner = "library"

    def v1_chat_completions(self, body):
        ids = self.prompt_of(body)
        new, reason = self.greedy(body["model"], ids, body["max_tokens"])
        message = {"role": "assistant", "content": self.words.decode(new, skip_special_tokens=True)}
        usage = {"prompt_tokens": len(ids), "completion_tokens": len(new)}
        return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}
