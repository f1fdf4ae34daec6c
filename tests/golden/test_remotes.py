import hashlib
import json
import signal
import socket
import subprocess
import sys
import threading

import pytest

from gfxforge.golden.remotes.pointer import Output, pointer_text, read_pointer
from gfxforge.golden.remotes.remote import ATTEMPTS
from tests.golden.commands import (
    configure,
    contents,
    flip_bit,
    generate,
    golden,
    pointer,
    succeed,
    take_tensors,
    tensor,
)
from tests.golden.http_server import serving_http, silent_server


@pytest.fixture(autouse=True)
def no_pauses_or_proxies(monkeypatch):
    monkeypatch.setattr("gfxforge.golden.remotes.remote._FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def server(tmp_path):
    with serving_http() as server:
        configure(tmp_path, {"web": server.url})
        yield server


@pytest.fixture
def graph(tmp_path):
    return generate(tmp_path / "data")


def key(path):
    md5 = hashlib.md5(path.read_bytes()).hexdigest()
    return f"/files/md5/{md5[:2]}/{md5[2:]}"


def states(command, path):
    run = golden(command, path, "--json")
    return run.status, [file["state"] for file in json.loads(run.out)["files"]]


def pushed_and_taken(graph):
    """The key of K's object, and the files as they were."""
    succeed("push", graph)
    found = key(tensor(graph, 1)), contents(graph.parent)
    take_tensors(graph.parent)
    return found


@pytest.mark.parametrize("kind", ["relative", "absolute", "file", "http"])
def test_a_round_trip(tmp_path, server, graph, kind):
    folder = tmp_path / "my store"
    configure(
        tmp_path,
        {"a": {"relative": "../my store", "absolute": folder, "file": folder.as_uri(), "http": server.url}[kind]},
    )
    assert states("status", graph) == (1, ["not pushed"] * 4)
    assert states("push", graph) == (0, ["pushed"] * 4)
    assert states("push", pointer(graph)) == states("status", graph.parent) == (0, ["up to date"] * 4)
    stored = server.objects or {f"/{name}": data for name, data in contents(folder).items()}
    assert stored == {key(path): path.read_bytes() for path in graph.parent.glob("*.bin")}

    before = contents(graph.parent)
    take_tensors(graph.parent)
    assert states("status", graph) == (1, ["not pulled"] * 4)
    assert states("pull", graph) == (0, ["pulled"] * 4)
    flip_bit(tensor(graph, 0))
    assert states("status", graph) == (1, ["modified"] + ["up to date"] * 3)
    assert states("pull", graph) == (0, ["replaced"] + ["up to date"] * 3)
    assert contents(graph.parent) == before


def test_each_outputs_own_remote_wins_in_one_pull(tmp_path, server, graph):
    configure(tmp_path, {"first": "../first", "second": server.url, "third": "../third"})
    text = pointer(graph).read_text().replace("tensor1.bin\n", "tensor1.bin\n  remote: second\n")
    pointer(graph).write_text(text.replace("tensor2.bin\n", "tensor2.bin\n  remote: Third\n"))
    on_second, before = pushed_and_taken(graph)
    assert (len(contents(tmp_path / "first")), list(server.objects), len(contents(tmp_path / "third"))) == (
        2,
        [on_second],
        1,
    )
    succeed("pull", tmp_path)
    assert contents(graph.parent) == before

    take_tensors(graph.parent)
    (tmp_path / "first").rename(tmp_path / "moved")
    configure(tmp_path, {"first": "../first", "moved": "../moved", "second": server.url, "third": "../third"})
    succeed("pull", graph, "--remote", "moved")
    assert contents(graph.parent) == before


def test_an_unknown_remote_never_falls_back_on_the_default(tmp_path, server, graph):
    pushed_and_taken(graph)
    pointer(graph).write_text(pointer(graph).read_text().replace("tensor1.bin\n", "tensor1.bin\n  remote: lost\n"))
    run = golden("pull", graph)
    assert run.status == 2
    assert f"{tensor(graph, 1)}: remote 'lost' has no url" in run.err


def test_transfers_run_side_by_side(server, graph):
    _, before = pushed_and_taken(graph)
    server.before_get = threading.Barrier(4, timeout=20).wait
    succeed("pull", graph)
    assert contents(graph.parent) == before


@pytest.mark.parametrize("fault", [500, 503, 429, "cut", "garble"])
def test_a_passing_fault_is_retried(server, graph, fault):
    path, before = pushed_and_taken(graph)
    server.faults[path] = [fault] * (ATTEMPTS - 1)
    succeed("pull", graph)
    assert (server.faults[path], contents(graph.parent)) == ([], before)


@pytest.mark.parametrize(
    ("fault", "said", "tries"),
    [
        (404, "HTTP 404", 1),
        (403, "config.local", 1),
        (500, "HTTP 500", ATTEMPTS),
        ("cut", "", ATTEMPTS),
        ("garble", "has md5", ATTEMPTS),
    ],
)
def test_a_lasting_fault_names_its_file_and_stops_no_other(server, graph, fault, said, tries):
    path, before = pushed_and_taken(graph)
    server.faults[path] = [fault] * 10
    run = golden("pull", graph)
    [message] = run.err.splitlines()
    assert (run.status, 10 - len(server.faults[path])) == (2, tries)
    assert message.startswith(f"error: {tensor(graph, 1)}: ")
    assert said in message
    del before["Case.tensor1.bin"]
    assert contents(graph.parent) == before


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.unlink(), "is not on remote"),
        (lambda path: path.write_bytes(path.read_bytes()[:10]), "has 10 bytes"),
        (lambda path: path.write_bytes(path.read_bytes() * 2), "has more than"),
        (flip_bit, "has md5"),
    ],
)
def test_a_bad_object_is_never_pulled_and_a_push_mends_it(tmp_path, graph, damage, said):
    configure(tmp_path, {"store": "../store"})
    path, before = pushed_and_taken(graph)
    damage(tmp_path / f"store{path}")
    run = golden("pull", graph)
    assert run.status == 2
    assert str(tensor(graph, 1)) in run.err
    assert said in run.err
    assert contents(graph.parent).keys() == before.keys() - {"Case.tensor1.bin"}

    tensor(graph, 1).write_bytes(before["Case.tensor1.bin"])
    assert states("status", graph)[0] == 1
    assert states("push", graph) == (0, ["up to date", "pushed", "up to date", "up to date"])
    succeed("status", graph)


@pytest.mark.parametrize("damage", [flip_bit, lambda path: path.unlink()])
def test_a_bad_file_is_never_pushed(server, graph, damage):
    path = key(tensor(graph, 1))
    damage(tensor(graph, 1))
    run = golden("push", graph)
    assert (run.status, len(server.objects), path in server.objects) == (2, 3, False)
    assert str(tensor(graph, 1)) in run.err


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_pull_leaves_no_part_and_the_next_one_finishes(server, graph, how):
    path, before = pushed_and_taken(graph)
    server.faults[path] = ["stall"]
    program = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from gfxforge.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "golden", "pull", graph, "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as pull:
        assert "Case.tensor0.bin" in pull.stdout.readline()
        assert server.stalled.wait(60)
        pull.send_signal(how)
        _, said = pull.communicate(timeout=50)
    assert pull.returncode != 0
    assert how == signal.SIGKILL or f"interrupted at {tensor(graph, 1)}" in said
    assert contents(graph.parent) == {
        name: data for name, data in before.items() if name[-5:] not in ("1.bin", "2.bin", "3.bin")
    }
    assert f"{tensor(graph, 1)} is missing" in golden("check", graph).err
    succeed("pull", graph)
    assert contents(graph.parent) == before


@pytest.mark.parametrize("command", ["pull", "push", "status"])
def test_a_server_that_never_answers(tmp_path, graph, command):
    if command == "pull":
        take_tensors(graph.parent)
    with silent_server() as url:
        configure(tmp_path, {"silent": {"url": url, "read_timeout": "0.1"}})
        run = golden(command, graph)
    assert (run.status, run.err.count(f"({url}) cannot be reached: timed out: it sent nothing for 0.1 s")) == (2, 4)


def test_a_download_that_stalls_once_is_tried_again(tmp_path, server, graph):
    path, before = pushed_and_taken(graph)
    server.faults[path] = ["stall"]
    configure(tmp_path, {"web": {"url": server.url, "read_timeout": "1"}})
    succeed("pull", graph)
    assert server.stalled.is_set()
    assert contents(graph.parent) == before


@pytest.mark.parametrize("seconds", ["0", "soon"])
def test_a_bad_time_out_is_named(tmp_path, server, graph, seconds):
    configure(tmp_path, {"web": {"url": server.url, "read_timeout": seconds}})
    run = golden("push", graph)
    assert (run.status, server.requests) == (2, [])
    assert f"read_timeout = {seconds}" in run.err


def test_a_server_that_is_down(tmp_path, graph):
    take_tensors(graph.parent)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure(tmp_path, {"down": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        run = golden("pull", graph)
    assert (run.status, run.err.count("cannot be reached")) == (2, 4)


@pytest.mark.parametrize("command", ["pull", "push", "status", "check"])
@pytest.mark.parametrize(
    "path", ["../out.bin", "a/../../out.bin", "..\\out.bin", "{root}/out.bin", "C:out.bin", "up/out.bin"]
)
def test_a_path_that_leaves_its_folder(tmp_path, graph, command, path):
    configure(tmp_path, {"store": "../store"})
    succeed("push", graph)
    (graph.parent / "up").symlink_to(tmp_path)
    pointer(graph).write_text(pointer(graph).read_text().replace("Case.tensor1.bin", path.format(root=tmp_path)))
    run = golden(command, graph)
    assert run.status == 2
    assert f"{pointer(graph)}: the path" in run.err
    assert "leaves the pointer's folder" in run.err
    assert not (tmp_path / "out.bin").exists()


def test_a_pull_replaces_a_link_and_not_its_target(tmp_path, server, graph):
    _, before = pushed_and_taken(graph)
    (tmp_path / "precious").write_text("keep")
    tensor(graph, 0).symlink_to(tmp_path / "precious")
    succeed("pull", graph)
    assert (contents(graph.parent), (tmp_path / "precious").read_text()) == (before, "keep")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "no list of `outs`"),
        ("outs:\n- path: a\n", "`md5`"),
        ("outs:\n- path: a\n  md5: ../../../elsewhere\n", "`md5`"),
        (f"outs:\n- path: a\n  md5: {'0' * 32}.dir\n", "folders are not supported"),
        (f"outs:\n- path: a\n  md5: {'0' * 32}\n  size: -1\n", "`size`"),
        (f"outs:\n- path: .git/config\n  md5: {'0' * 32}\n", "git's or DVC's own files"),
        (f"wdir: ..\nouts:\n- path: a\n  md5: {'0' * 32}\n", "`wdir`"),
        (f"outs:\n- path: a\n  md5: {'0' * 32}\n- path: a\n  md5: {'1' * 32}\n", "listed twice"),
    ],
)
def test_a_bad_pointer(tmp_path, text, named):
    (tmp_path / "bad.dvc").write_text(text)
    run = golden("pull", tmp_path)
    assert run.status == 2
    assert "bad.dvc" in run.err
    assert named in run.err


@pytest.mark.parametrize("md5", ["0" * 31 + "7", "1" * 29 + "e10"])
def test_an_md5_that_looks_like_a_number(tmp_path, md5):
    output = Output(tmp_path / "a.bin", md5, 3, "2024")
    text = pointer_text([output])
    assert f"'{md5}'" in text
    for written in (text, text.replace("'", "")):
        (tmp_path / "a.dvc").write_text(written)
        assert read_pointer(tmp_path / "a.dvc") == [output]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, server, graph, encoding):
    pushed_and_taken(graph)
    for path in (tmp_path / ".dvc/config", pointer(graph)):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    succeed("pull", graph)
    succeed("check", graph)


def test_reads_are_anonymous_and_a_push_takes_its_password_from_config_local(tmp_path, server, graph):
    configure(tmp_path, {"web": {"url": server.url, "auth": "basic", "user": "me", "method": "PUT"}})
    server.writer = "Basic bWU6c2VzYW1l"
    run = golden("push", graph)
    assert (run.status, server.objects) == (2, {})
    assert "HTTP 401; credentials belong in .dvc/config.local" in run.err

    configure(tmp_path, {"web": {"password": "sesame"}}, "config.local")
    pushed_and_taken(graph)
    assert {method for method, _, _ in server.requests} == {"GET", "PUT"}
    (tmp_path / ".dvc/config.local").unlink()
    server.requests.clear()
    succeed("pull", graph)
    assert {header for _, _, header in server.requests} == {None}


def test_secrets_stay_out_of_git_and_out_of_messages(tmp_path, server, graph):
    with_password = server.url.replace("//", "//me:sesame@")
    take_tensors(graph.parent)
    for remote in ({"url": server.url, "password": "sesame"}, with_password):
        configure(tmp_path, {"web": remote})
        run = golden("pull", graph)
        assert (run.status, server.requests) == (2, [])
        assert "is kept in git" in run.err
        assert "sesame" not in run.err
    configure(tmp_path, {"web": server.url})
    configure(tmp_path, {"web": with_password}, "config.local")
    run = golden("pull", graph)
    assert "HTTP 404" in run.err
    assert "sesame" not in run.err


def test_no_usable_remote(tmp_path, graph):
    assert "no folder above it has a .dvc/config" in golden("push", graph).err
    configure(tmp_path, {"other": "ssh://127.0.0.1/data"})
    assert "only folders, HTTP and S3" in golden("push", graph).err
    (tmp_path / ".dvc/config").write_text("[core\n")
    assert "config: line 1 is not valid" in golden("push", graph).err
    (tmp_path / ".dvc/config").write_text("")
    assert "has no default" in golden("push", graph).err
