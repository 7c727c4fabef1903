"""The two kinds of model that the benchmark can ask. Each gives the log odds of "A" against "B", and a free reply."""

import os
from itertools import takewhile
from operator import eq, itemgetter

import httpx


class Local:
    """A model from the Hugging Face hub, or from a folder."""

    def __init__(self, name):
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        try:
            import torch
            import transformers
        except ImportError:
            raise SystemExit("A local model needs more packages: pip install --group live-model") from None
        torch.set_grad_enabled(False)
        self._tensor = torch.tensor
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto")
        self._cache, self._cached = transformers.DynamicCache(), []

    def tokens(self, text):
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def log_odds(self, messages):
        ids = self._ids(messages)
        # The two orders of a choice differ only near their end, so what they share is read once.
        shared = sum(takewhile(bool, map(eq, self._cached, ids[:-1])))
        self._cache.crop(shared - len(self._cached))
        read = self._model.base_model(input_ids=self._tensor([ids[shared:]]), cache=self._cache)
        self._cached = ids
        # The last layer is applied here in 32 bits. In 16, logits move in steps of an eighth, and choices tie.
        letters = self._tokenizer.convert_tokens_to_ids(["A", "B"])
        a, b = self._model.get_output_embeddings().weight[letters].float() @ read.last_hidden_state[0, -1].float()
        return float(a - b)

    def reply(self, messages):
        ids = self._ids(messages)
        made = self._model.generate(self._tensor([ids]), do_sample=False, max_new_tokens=60)
        return self._tokenizer.decode(made[0, len(ids) :], skip_special_tokens=True)

    def _ids(self, messages):
        return self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


class Served:
    """A model behind an OpenAI-compatible address, which must give `logprobs`."""

    def __init__(self, name, address):
        # A key of its own, so that one for another service is never sent to this address.
        key = os.environ.get("LIVE_MODEL_KEY")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._name, self._client = name, httpx.Client(base_url=address, headers=headers, timeout=600)

    def tokens(self, text):
        return None

    def log_odds(self, messages):
        choice = self._complete(messages, max_tokens=1, logprobs=True, top_logprobs=20)
        if not (choice.get("logprobs") or {}).get("content"):
            raise SystemExit("The server gave no `logprobs`, which a forced choice needs.")
        likeliest = choice["logprobs"]["content"][0]["top_logprobs"]
        best = {each["token"].strip(): each["logprob"] for each in sorted(likeliest, key=itemgetter("logprob"))}
        # A letter that is not listed is no likelier than the last token that is.
        floor = min(each["logprob"] for each in likeliest)
        return best.get("A", floor) - best.get("B", floor)

    def reply(self, messages):
        return self._complete(messages, max_tokens=60)["message"]["content"]

    def _complete(self, messages, **options):
        request = {"model": self._name, "messages": messages, "temperature": 0, **options}
        try:
            response = self._client.post("chat/completions", json=request)
        except httpx.TransportError as error:
            raise SystemExit(f"{self._client.base_url} cannot be reached: {error}") from None
        if not response.is_success:
            raise SystemExit(f"{response.url} answered {response.status_code}: {response.text[:500]}")
        return response.json()["choices"][0]
