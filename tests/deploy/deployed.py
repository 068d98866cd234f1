"""A stack on the emulator, and what its users would put around it."""

import json
import os
import threading
from contextlib import contextmanager
from unittest.mock import patch

from werkzeug import Request, Response
from werkzeug.serving import make_server

from runbell.aws.clients import Clients
from runbell.cli.target import Target
from runbell.core.store import tokens
from runbell.core.store.engine import Engine
from runbell.dev.emulator import without_aws
from tests.dev.client import Client

SECRET = "a-secret-for-orders"
ARN = "arn:aws:{}:{}:000000000000:{}".format
PARAMETERS = {
    "AlertEmail": "on-call@example.com",
    "JobRoles": ARN("iam", "", "role/granted"),
    "JobFunctions": ARN("lambda", "us-east-1", "function:remote"),
    "SourceBuckets": "arn:aws:s3:::outside/mail/*",
}


class Deployed(Client):
    def __init__(self, account, project, name):
        account.deploy(project, name, **PARAMETERS)
        self.account, self.name, self.outputs = account, name, account.outputs(name)
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
        clients = Clients(endpoint_url=account.emulator.url, **keys)
        token = f"token-for-the-stack-called-{name}"
        self.bucket = account.physical(name, "Bucket")
        self.engine = Engine({"RUNBELL_TABLE": self.outputs["Table"], "RUNBELL_BUCKET": self.bucket}, clients)
        tokens.create(self.engine, "default", "test", tokens.SCOPES, value=token)
        path = f"{self.outputs['SecretsPrefix']}/default/orders"
        account.client("ssm").put_parameter(Name=path, Value=SECRET, Type="SecureString")
        super().__init__(
            account.emulator.url, token, {"Host": f"{self.outputs['ApiId']}.execute-api.localhost"}
        )

    def order(self, kind, **data):
        return self.hook("orders", SECRET, type=kind, **data)

    @contextmanager
    def aimed_at(self):
        """Inside it, a command with `--stack` has the emulated account's credentials."""
        emulator = self.account.emulator
        # The emulator's own URL has a host that only some resolvers know.
        url = f"{emulator.url}/_aws/execute-api/{self.outputs['ApiId']}/$default"
        environ = without_aws(os.environ) | emulator.variables
        with patch.object(Target, "url", url), patch.dict(os.environ, environ, clear=True):
            yield

    def invoke(self, function):
        name = self.account.physical(self.name, function)
        reply = self.account.client("lambda").invoke(FunctionName=name, Payload="{}")
        assert "FunctionError" not in reply, reply["Payload"].read()

    def rules(self):
        found = self.account.client("events").list_rules(NamePrefix=f"runbell-{self.outputs['ApiId']}-")
        return {rule["Description"].split()[2] for rule in found["Rules"]}

    def subscribers(self):
        sns = self.account.client("sns")
        found = [
            each
            for topic in ("Topic", "PeopleTopic")
            for each in sns.list_subscriptions_by_topic(TopicArn=self.outputs[topic])["Subscriptions"]
        ]
        return {each["Endpoint"] for each in found if each["Protocol"] == "email"}

    def results(self, trigger):
        runs = self.api("GET", f"/v1/runs?trigger={trigger}&status=succeeded")["items"]
        return [run["result"] for run in runs]

    def pager(self):
        """Subscribes a queue to `Topic`, as a user might, and returns its URL."""
        sqs, arn = self.account.client("sqs"), ARN("sqs", "us-east-1", "pager")
        url = sqs.create_queue(QueueName="pager")["QueueUrl"]
        allow = {"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"}, "Resource": arn}
        policy = {"Version": "2012-10-17", "Statement": [allow | {"Action": "sqs:SendMessage"}]}
        sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": json.dumps(policy)})
        self.account.client("sns").subscribe(TopicArn=self.outputs["Topic"], Protocol="sqs", Endpoint=arn)
        return url

    def allow_loopback(self):
        """Only a local stack may deliver to loopback, and a test may reach nothing else."""
        functions = self.account.client("lambda")
        for name in (self.account.physical(self.name, each) for each in ("Admin", "Deliver")):
            variables = functions.get_function_configuration(FunctionName=name)["Environment"]["Variables"]
            functions.update_function_configuration(
                FunctionName=name, Environment={"Variables": variables | {"RUNBELL_LOCAL": "1"}}
            )

    def log(self):
        pages = self.account.client("logs").get_paginator("filter_log_events")
        found = pages.paginate(logGroupName=self.account.physical(self.name, "Logs"))
        return "\n".join(found.search("events[].message"))

    def failures(self):
        """The engine makes good many failures later, so they show only in its log."""
        return [line for line in self.log().splitlines() if '"message": "failure"' in line]


@contextmanager
def receiving():
    """Gives an endpoint's URL, and the body and headers of each request that it takes."""
    received = []

    @Request.application
    def receive(request):
        received.append((request.get_data(), dict(request.headers)))
        return Response()

    server = make_server("127.0.0.1", 0, receive)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}", received
    finally:
        server.shutdown()
