"""The README's `vllm serve`, with a real model, against Transformers. Its engine and its worker are spawned."""

# needs: vllm

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from urllib.request import ProxyHandler, Request, build_opener

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.docs.pages import snippets
from tests.programs import vllm_host

PREFIX = "The quick brown fox jumps over the lazy dog, and then it runs far away into the green hills. Afterwards"
BATCHES = [[f"{PREFIX} the dog", "One, two, three,", "The capital of France is the city of"], [f"{PREFIX} the fox"]]
CHUNK, PAGE, NEW_TOKENS = 20, 16, 4
SMALL = f"--max-num-batched-tokens {CHUNK} --max-num-seqs 4 --block-size {PAGE} --max-model-len 64 --dtype float16"
HOST = "--host 127.0.0.1 --kv-cache-memory-bytes 20000000 --enforce-eager --enable-prompt-tokens-details"


def complete(port, prompts):
    body = {"prompt": prompts, "max_tokens": NEW_TOKENS, "temperature": 0, "return_token_ids": True}
    request = Request(
        f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with build_opener(ProxyHandler({})).open(request, timeout=600) as response:
        return json.load(response)


def wait_for(server, port):
    for _ in range(1200):
        with socket.socket() as probe:
            if server.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.5)


def test_the_server_gives_transformers_greedy_tokens(tmp_path):
    (block,) = snippets("vllm")
    program, _, name, *_ = words = shlex.split(block.text)
    assert program == "vllm"
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = [*SMALL.split(), *HOST.split(), "--shutdown-timeout", "30", "--port", str(port)]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", *words[1:], *options]
    environment = os.environ | vllm_host.environment(tmp_path) | {"GFXFORGE_REPORT": "1"}
    with (tmp_path / "log").open("wb") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        wait_for(server, port)
        replies = [complete(port, prompts) for prompts in BATCHES]
        server.send_signal(signal.SIGINT)
        server.wait(120)
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        print(printed := (tmp_path / "log").read_text(errors="replace"))

    model, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    prompts = [tokenizer(prompt).input_ids for batch in BATCHES for prompt in batch]
    want = [
        model.generate(torch.tensor([each]), max_new_tokens=NEW_TOKENS, do_sample=False)[0].tolist() for each in prompts
    ]
    assert [
        choice["prompt_token_ids"] + choice["token_ids"] for reply in replies for choice in reply["choices"]
    ] == want

    assert len({*map(len, prompts[:3])}) == 3 and len(prompts[0]) > CHUNK
    assert replies[1]["usage"]["prompt_tokens_details"]["cached_tokens"] == PAGE
    (calls,) = map(int, re.findall(r"gfxforge: served (\d+) attention calls and handed 0 back", printed))
    (launches,) = map(int, re.findall(r"(\d+) +launches on +emulator:gfx942", printed))
    steps, rest = divmod(calls, model.config.num_hidden_layers)
    assert steps > 2 * NEW_TOKENS and not rest
    assert launches == 2 * calls  # each with its cache update
