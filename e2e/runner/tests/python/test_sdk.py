"""OpenShell's own Python SDK, 0.0 or 0.1, against the lane's gateway. It knows nothing of the harness."""

import json
import subprocess
import uuid
from importlib.metadata import version

import grpc
import pytest
from openshell import SandboxClient
from openshell._proto import openshell_pb2

WORKSPACE = "default"
IS_MODERN = not version("openshell").startswith("0.0.")
PATIENCE = 60


@pytest.fixture
def client():
    with SandboxClient.from_active_cluster() as client:
        yield client


@pytest.fixture
def sandbox(client):
    created = client.create(workspace=WORKSPACE, labels={"case": uuid.uuid4().hex})
    try:
        yield client.wait_ready(created.name, workspace=WORKSPACE, timeout_seconds=PATIENCE)
    finally:
        client.delete(created.name, workspace=WORKSPACE)
        client.wait_deleted(created.name, workspace=WORKSPACE, timeout_seconds=PATIENCE)


def execute(client, sandbox, command, **options):
    if IS_MODERN:
        return client.exec(sandbox.name, command, workspace=WORKSPACE, **options)
    return client.exec(sandbox.id, command, **options)


def cli(*arguments):
    return subprocess.run(["openshell", *arguments], capture_output=True, text=True, timeout=PATIENCE)


def listed(client, selector):
    list_all = client.list_all if IS_MODERN else client.list
    return [found.id for found in list_all(workspace=WORKSPACE, label_selector=selector)]


def test_a_command_gets_its_input_and_gives_its_output(client, sandbox):
    script = 'cat; echo "$WORD" >&2; exit 3'
    result = execute(client, sandbox, ["sh", "-c", script], stdin=b"in", env={"WORD": "err"})
    assert (result.exit_code, result.stdout, result.stderr) == (3, "in", "err\n")
    assert execute(client, sandbox, ["sleep", "60"], timeout_seconds=1).exit_code == 124


def test_the_sdk_and_the_cli_see_the_same_sandbox(client, sandbox):
    assert listed(client, f"case={sandbox.labels['case']}") == [sandbox.id]
    assert listed(client, "case=another") == []
    assert json.loads(cli("sandbox", "get", sandbox.name, "-o", "json").stdout)["id"] == sandbox.id


def test_a_refusal_has_its_status_code(client, sandbox):
    for name, workspace, code in [
        (sandbox.name, WORKSPACE, grpc.StatusCode.ALREADY_EXISTS),
        ("Capitals", WORKSPACE, grpc.StatusCode.INVALID_ARGUMENT),
        ("elsewhere", "missing", grpc.StatusCode.NOT_FOUND),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            client.create(workspace=workspace, name=name)
        assert refusal.value.code() == code


@pytest.mark.skipif(not IS_MODERN, reason="templates and secrets came with 0.1")
@pytest.mark.parametrize("kind, noun", [("SandboxTemplate", ["sandbox", "template"]), ("Secret", ["secret"])])
def test_the_cli_finds_and_deletes_what_the_api_creates(client, kind, noun):
    def call(verb, **fields):
        request = getattr(openshell_pb2, f"{verb}{kind}Request")(workspace_scope={"workspace": WORKSPACE}, **fields)
        return getattr(client._stub, f"{verb}{kind}")(request, timeout=PATIENCE)

    name = uuid.uuid4().hex[:12]
    if kind == "Secret":
        created = call("Create", name=name, value="hidden").secret
    else:
        created = call("Create", template={"metadata": {"name": name}}).template
    assert json.loads(cli(*noun, "get", name, "-o", "json").stdout)["id"] == created.metadata.id
    assert f"Deleted {' '.join(noun)} {name}" in cli(*noun, "delete", name).stdout
    assert "not found" in cli(*noun, "get", name).stderr
    assert call("Delete", name=name, allow_missing=True).outcome == openshell_pb2.DELETION_OUTCOME_ALREADY_ABSENT
