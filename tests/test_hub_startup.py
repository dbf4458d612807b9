"""The JupyterHub deployment test waits for the hub's ready message. The server is mocked."""

from contextlib import nullcontext

import pytest

from tools.deployment_tests import hub


def mock_server(monkeypatch, log_text):
    def run_server(_command, _port, log, **_options):
        log.write_text(log_text)
        return nullcontext(123)

    monkeypatch.setattr(hub, "run_server", run_server)
    monkeypatch.setattr(hub, "TIMEOUT_MS", 10)


def test_run_hub_yields_once_the_ready_message_is_logged(tmp_path, monkeypatch):
    mock_server(monkeypatch, "JupyterHub is now running at http://127.0.0.1")
    with hub.run_hub(tmp_path) as server:
        assert server.pid == 123


def test_run_hub_times_out_if_the_ready_message_is_never_logged(tmp_path, monkeypatch):
    mock_server(monkeypatch, "Starting the proxy")
    with pytest.raises(TimeoutError, match="hub.log"), hub.run_hub(tmp_path):
        pass
