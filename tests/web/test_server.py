import mimetypes
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import oslex
import psutil
import pytest

from foldwise.cli.main import main
from foldwise.web import command_runner, query_cache, uploads

TABLE_BYTES = b"a,y\n1,0\n2,1\n"
RUN_PAGE_PATHS = ("/run", "/report", "/training", "/training/charts", "/compare", "/manage")


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*")}


@pytest.mark.skipif(os.name != "posix", reason="requires signals")
def test_app_command_prints_url_and_listens_only_on_loopback(workspace_root):
    command = [sys.executable, "-m", "foldwise", "app", str(workspace_root), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert b"Drop a table here" in build_opener(ProxyHandler({})).open(url).read()
            listening_addresses = [
                connection.laddr
                for connection in psutil.Process(process.pid).net_connections()
                if connection.status == "LISTEN"
            ]
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert listening_addresses == [("127.0.0.1", urlsplit(url).port)]
    assert len(urlsplit(url).query.removeprefix("token=")) >= 32
    assert process.returncode == 130


def test_app_command_reports_each_startup_error(workspace_root, monkeypatch, capsys):
    def get_startup_error(*arguments):
        monkeypatch.setattr(sys, "argv", ["foldwise", "app", "--no-browser", *map(str, arguments)])
        with pytest.raises(SystemExit, match="2"):
            main()
        return capsys.readouterr().err

    assert "is not a directory" in get_startup_error(workspace_root / "absent")
    assert "--port must be from 0 to 65535, got 70000" in get_startup_error(workspace_root, "--port", 70000)
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        assert "Specify another --port" in get_startup_error(workspace_root, "--port", occupied_socket.getsockname()[1])
    monkeypatch.setitem(sys.modules, "starlette", None)
    assert "pip install 'foldwise[app]'" in get_startup_error(workspace_root)


def test_server_rejects_requests_without_token_or_from_other_origins(client, workspace_root):
    unauthorized_headers = [
        {"Cookie": ""},
        {"Cookie": f"foldwise-{client.port}=wrong"},
        {"Host": f"elsewhere.invalid:{client.port}"},
        {"Host": "127.0.0.1"},
        {"Origin": "http://elsewhere.invalid"},
        {"Origin": f"http://127.0.0.1:{client.port + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in unauthorized_headers:
        responses = [client.send_request(path, None, headers) for path in ("/", "/static/app.js", "/absent/page")]
        responses.append(client.send_request("/upload", TABLE_BYTES, headers, name="t.csv"))
        assert [response.status for response in responses] == [403] * 4, headers
    assert client.send_request("/", None, {"Cookie": ""}, token="ä").status == 403
    assert list_files(workspace_root) == set()

    login_response = client.send_request("/", None, {"Cookie": ""}, token="a-token")
    assert login_response.headers["Set-Cookie"].endswith("HttpOnly; SameSite=Strict")
    assert "default-src 'none'" in login_response.headers["Content-Security-Policy"]
    assert (
        client.send_request("/upload", TABLE_BYTES, {"Origin": f"http://127.0.0.1:{client.port}"}, name="t.csv").status
        == 200
    )


def test_static_files_have_explicit_media_types(client, monkeypatch):
    mimetypes.init()
    for extension in (".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, extension, "text/plain")  # As some Windows registries do.
    assert client.send_request("/static/app.js").headers["Content-Type"] == "text/javascript; charset=utf-8"
    assert client.send_request("/static/app.css").headers["Content-Type"] == "text/css; charset=utf-8"
    assert client.send_request("/static/..%2Fserver.py").status == 404


@pytest.mark.usefixtures("symlink_support")
def test_server_rejects_paths_and_links_outside_workspace(client, workspace_root, tmp_path, monkeypatch):
    outside_directory = tmp_path / "work-private"
    outside_directory.mkdir()
    monkeypatch.setenv("HOME", str(outside_directory))
    for path in (
        outside_directory / "secret.csv",
        workspace_root / "t.csv",
        workspace_root / ".hidden.csv",
        workspace_root / "t.sas7bdat",
        workspace_root / "key",
        workspace_root / "config.toml",
    ):
        path.write_bytes(TABLE_BYTES)
    (workspace_root / "link.csv").symlink_to(outside_directory / "secret.csv")
    (workspace_root / "formats.sas7bcat").symlink_to(outside_directory / "secret.csv")
    (workspace_root / "linked").symlink_to(outside_directory)
    (workspace_root / "run").mkdir()
    (workspace_root / "run" / "model.zip").symlink_to(outside_directory / "secret.csv")
    search_values = {"data": "t.csv", "target": "y"}

    names = [
        "../work-private/secret.csv",
        str(outside_directory / "secret.csv"),
        "~/secret.csv",
        "link.csv",
        "linked/secret.csv",
    ]
    for name in [*names, ".hidden.csv", "t.sas7bdat"]:
        responses = [client.send_request("/download", file=name), client.send_request("/table", data=name)]
        responses += [
            client.send_request("/search", search_values | {option: name})
            for option in ("data", "folds", "extend", "catalog")
        ]
        responses += [client.send_request(path, {"data": name}) for path in ("/table", "/table/column", "/table/reset")]
        assert [response.status for response in responses] == [403] * 9, name
    for run in ("linked", "../work-private", "run"):
        responses = [client.send_request(path, run=run) for path in RUN_PAGE_PATHS]
        responses += [
            client.send_request(path, {"run": run, "name": "x"}) for path in ("/export", "/rename", "/delete")
        ]
        assert [response.status for response in responses] == [403] * 9, run
    assert [client.send_request("/download", file=name).status for name in ("key", "config.toml")] == [403] * 2
    assert not any(name in client.send_request("/").text for name in ("secret", "link.csv", "hidden.csv"))

    assert (
        oslex.split(client.send_request("/search/command", search_values | {"name": "../../x"}).json["command"])[-1]
        == "runs/x"
    )
    (workspace_root / "t.csv").write_text("a,y\n" + "".join(f"{index}.5,{index % 2}\n" for index in range(40)))
    (workspace_root / "runs").symlink_to(outside_directory)
    assert client.send_request("/search", search_values).status == 403
    assert list_files(outside_directory) == {"secret.csv"}


@pytest.mark.usefixtures("released_runs")
def test_form_values_cannot_inject_flags(client, workspace_root):
    (workspace_root / "-t.csv").write_bytes(TABLE_BYTES)
    form_values = {"data": "-t.csv", "run": "runs/run", "format": ".csv", "id": "--trust=x", "keep": "$(a) b"}
    form_values |= {"trust": "os.system", "out": "elsewhere.csv", "scheduler": "x", "config": "c.toml"}
    assert oslex.split(client.send_request("/predict/command", form_values).json["command"]) == [
        *("foldwise", "predict", "runs/run", str(workspace_root / "-t.csv"), "--id=--trust=x", "--keep", "$(a) b"),
        *("--out", "scores/t-scored.csv"),
    ]
    search_command = client.send_request("/search/command", form_values | {"target": "y"}).json["command"]
    assert {"--target", "--scheduler", "--config"} & set(oslex.split(search_command)) == {"--target"}


def test_child_process_writes_utf8_and_imports_no_module_from_workspace(client, workspace_root, monkeypatch):
    monkeypatch.setattr(query_cache, "run_command", command_runner.run_command)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # The default for a pipe on Windows.
    (workspace_root / "t.csv").write_text("größe,Łódź\n1,0\n2,1\n", encoding="utf-8")
    (workspace_root / "typer.py").write_text("raise SystemExit('I ran')")
    page_text = client.send_request("/table", data="t.csv").visible_text
    assert "2 rows, 2 columns" in page_text
    assert "größe Łódź" in page_text


@pytest.mark.usefixtures("symlink_support")
def test_upload_never_overwrites_and_leaves_no_file_when_rejected(client, workspace_root, monkeypatch):
    (workspace_root / "t-2.csv").symlink_to(workspace_root.parent / "absent.csv")
    names = [
        client.send_request("/upload", body, name="t.csv").json["name"]
        for body in (TABLE_BYTES, TABLE_BYTES, TABLE_BYTES + b"3,1\n")
    ]
    assert names == ["t.csv", "t.csv", "t-3.csv"]
    assert (workspace_root / "t.csv").read_bytes() == TABLE_BYTES
    for name in ("../t.csv", "a/t.csv", "a\\t.csv", ".t.csv", "t.py", "", "t\0.csv", "t" * 300 + ".csv"):
        assert client.send_request("/upload", TABLE_BYTES, name=name).status == 400, name

    # The declared length alone causes the rejection: the body is empty.
    oversized_response = client.send_request(
        "/upload", b"", {"Content-Length": str(uploads.MAX_UPLOAD_BYTES + 1)}, name="big.csv"
    )
    assert oversized_response.status == 413
    assert "up to 1 GB" in oversized_response.json["error"]
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 20)
    chunked_body = b"1e\r\n" + b"x" * 30 + b"\r\n0\r\n\r\n"
    assert client.send_request("/upload", chunked_body, {"Transfer-Encoding": "chunked"}, name="big.csv").status == 413
    assert set(os.listdir(workspace_root)) == {"t.csv", "t-2.csv", "t-3.csv"}
