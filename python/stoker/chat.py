"""A conversation with an exported language model: `python -m stoker.chat FOLDER`."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from . import Error, Generator, build, load

try:
    import jinja2.sandbox
    import tokenizers
except ImportError as missing:
    raise SystemExit(f"error: {missing}\nhint: Install Stoker with its extra `chat`.") from None

DEFAULT_LENGTH = 4096


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _open_tokenizer(text: str) -> Any:
    """One that neither pads nor truncates. Transformers still needs `tokenizers` 0.x, so both interfaces are about."""
    tokenizer: Any = tokenizers.Tokenizer.from_str(text)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class ChatFormat:
    """A model's tokenizer, chat template and end tokens, from the files that exporters put beside it."""

    def __init__(self, model: Path) -> None:
        # Hugging Face repositories keep their models one folder down, in onnx/.
        places = [model] if model.is_dir() else model.absolute().parents[:2]
        folder = next((place for place in places if (place / "tokenizer.json").is_file()), None)
        if not folder:
            raise Error(f"there is no tokenizer.json in '{places[0]}'", "Copy the model's tokenizer files there.")
        self._folder = folder
        text = self._read("tokenizer.json")
        try:
            self.tokenizer = _open_tokenizer(text)
        except Exception as error:  # the library raises nothing narrower
            raise Error(f"'{folder / 'tokenizer.json'}' is no tokenizer: {error}", "Download it again.") from None

        settings = self._settings("special_tokens_map.json") | self._settings("tokenizer_config.json")
        self._special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._template = self._read_template(settings.get("chat_template"))

        config = self._settings("config.json") | self._settings("genai_config.json").get("model", {})
        self.context_length: int | None = config.get("context_length") or config.get("max_position_embeddings")
        ends = [self.tokenizer.token_to_id(self._special.get("eos_token", ""))]
        for given in (config.get("eos_token_id"), self._settings("generation_config.json").get("eos_token_id")):
            ends += given if isinstance(given, list) else [given]
        self.stop = {token for token in ends if token is not None}

    def _read(self, name: str) -> str:
        path = self._folder / name
        try:
            return path.read_text(encoding="utf-8-sig") if path.is_file() else ""
        except UnicodeDecodeError:
            raise Error(f"'{path}' is not UTF-8 text", "Save it as UTF-8, or download it again.") from None

    def _settings(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._read(name) or "{}"))
        except (ValueError, TypeError) as error:
            raise Error(f"'{self._folder / name}' is not a JSON object: {error}", "Download it again.") from None

    def _read_template(self, configured: Any) -> jinja2.Template:
        if isinstance(configured, list):
            configured = next((entry["template"] for entry in configured if entry["name"] == "default"), None)
        source = self._read("chat_template.jinja") or configured
        if not source:
            raise Error(
                f"there is no chat template in '{self._folder}'",
                "Use a model that was tuned for chat, or write its format into chat_template.jinja.",
            )
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        return environment.from_string(source)

    def encode(self, messages: list[dict[str, str]]) -> list[int]:
        text = self._template.render(messages=messages, add_generation_prompt=True, **self._special)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def start_decoding(self) -> Callable[[int], str | None]:
        """What it returns gives the text that each further token completes."""
        if hasattr(self.tokenizer, "decode_stream"):
            return partial(self.tokenizer.decode_stream(skip_special_tokens=True).step)
        return partial(tokenizers.decoders.DecodeStream(skip_special_tokens=True).step, self.tokenizer)


def _fitting_prompt(form: ChatFormat, messages: list[dict[str, str]], room: int) -> list[int]:
    """Forgets the oldest exchanges, as far as it must and can."""
    first = int(messages[0]["role"] == "system")
    while len(prompt := form.encode(messages)) > room and len(messages) > first + 1:
        del messages[first : first + 2]
        print("[the oldest exchange no longer fits, and is forgotten]", file=sys.stderr)
    return prompt


def _stream(form: ChatFormat, tokens: Iterator[int], began: float) -> str:
    """Prints an answer as it comes, until it ends or Ctrl-C ends it, and then its speed."""
    decode = form.start_decoding()
    pieces, times = [], []
    try:
        for token in tokens:
            times.append(time.perf_counter())
            pieces.append(decode(token) or "")
            print(pieces[-1], end="", flush=True)
    except KeyboardInterrupt:
        pass
    ended = time.perf_counter()
    rate = (len(times) - 1) / (ended - times[0]) if len(times) > 1 else len(times) / (ended - began)
    wait = (times[0] if times else ended) - began
    print(f"\n[{len(times)} tokens, {rate:.1f} tokens/s, the first after {wait * 1e3:.0f} ms]", flush=True)
    return "".join(pieces)


def _questions() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _converse(options: argparse.Namespace) -> None:
    if not options.model.exists():
        raise Error(f"there is no '{options.model}'", "Give the folder into which the model was exported.")
    form = ChatFormat(options.model)
    print(f"[preparing {options.model}]", file=sys.stderr)
    if options.model.suffix == ".engine" and not options.precision:
        engine = load(options.model, options.device, threads=options.threads)
    else:
        engine = build(options.model, options.device, precision=options.precision, threads=options.threads)
    generator = Generator(engine, options.max_length or min(form.context_length or DEFAULT_LENGTH, DEFAULT_LENGTH))
    sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "seed")}
    room = generator.max_length - min(options.max_tokens, generator.max_length // 2)
    messages = [{"role": "system", "content": options.system}] if options.system else []
    for question in options.prompt or _questions():
        began = time.perf_counter()
        messages.append({"role": "user", "content": question})
        prompt = _fitting_prompt(form, messages, room)
        answer = _stream(form, generator.generate(prompt, options.max_tokens, stop=form.stop, **sampling), began)
        messages.append({"role": "assistant", "content": answer})


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m stoker.chat", description="Answers each line of the input. Ctrl-C ends an answer, Ctrl-D the chat."
    )
    parser.add_argument("model", type=Path, help="a folder with a model and its tokenizer, or a model or engine in one")
    parser.add_argument("--prompt", action="append", help="answer this instead of the input; may be repeated")
    parser.add_argument("--system", help="the system message")
    parser.add_argument("--max-tokens", type=int, default=512, help="of each answer (default: %(default)s)")
    parser.add_argument("--max-length", type=int, help=f"of the conversation (default: up to {DEFAULT_LENGTH})")
    parser.add_argument("--temperature", type=float, help="above 0 to sample (default: the likeliest token)")
    parser.add_argument("--top-k", type=int, help="sample from so many tokens")
    parser.add_argument("--top-p", type=float, help="sample from this share of the probability")
    parser.add_argument("--seed", type=int, help="to sample the same way again")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--precision", help="fp32, tf32, fp16 or bf16")
    parser.add_argument("--threads", type=int, help="on the CPU")
    try:
        _converse(parser.parse_args())
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except jinja2.TemplateError as error:
        print(f"error: the chat template failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
