"""What AWS needs of the template, and emulators forgive."""

import json
import re
from pathlib import Path

import pytest

from runbell.aws.table import FORMAT
from runbell.core.store import keys
from runbell.project.build import ARTIFACTS
from runbell.project.template import resources, template

FUNCTIONS = resources("AWS::Serverless::Function")
QUEUES = resources("AWS::SQS::Queue")
PARAMETERS = template()["Parameters"]
EVENTS = [(name, event) for name, each in FUNCTIONS.items() for event in each.get("Events", {}).values()]


def test_the_resources_of_a_type_are_read_as_in_the_whole_template():
    whole = template()["Resources"]
    for kind in {each["Type"] for each in whole.values()}:
        own = {name: each.get("Properties", {}) for name, each in whole.items() if each["Type"] == kind}
        assert resources(kind) == own


def named(attribute):
    return attribute["Fn::GetAtt"].partition(".")[0]


def listed(value):
    return value if isinstance(value, list) else [value]


def statements(function):
    role = resources("AWS::IAM::Role")[named(FUNCTIONS[function]["Role"])]
    arns = role["ManagedPolicyArns"]
    own = arns["Fn::If"][2] if "Fn::If" in arns else arns
    shared = [resources("AWS::IAM::ManagedPolicy")[each["Ref"]] for each in own]
    found = [each for policy in shared + role["Policies"] for each in policy["PolicyDocument"]["Statement"]]
    return [each["Fn::If"][1] if "Fn::If" in each else each for each in found]


def grants(function):
    allowed = [each for each in statements(function) if each["Effect"] == "Allow" and "Condition" not in each]
    return [(action, each["Resource"]) for each in allowed for action in listed(each["Action"])]


def number(value, bound):
    if isinstance(value, int):
        return value
    return number(value["Fn::If"][2], bound) if "Fn::If" in value else PARAMETERS[value["Ref"]][bound]


def test_stateful_resources_keep_their_logical_ids_and_are_retained():
    retained = {
        name: each["Type"]
        for name, each in template()["Resources"].items()
        if (each.get("DeletionPolicy"), each.get("UpdateReplacePolicy")) == ("RetainExceptOnCreate", "Retain")
    }
    assert retained == {
        "Table": "AWS::DynamoDB::Table",
        "Bucket": "AWS::S3::Bucket",
        "Key": "AWS::KMS::Key",
        "DeadQueue": "AWS::SQS::Queue",
        "EventsDlq": "AWS::SQS::Queue",
    }
    # New ones would lose confirmed subscriptions, and the URL that senders were given.
    assert list(resources("AWS::SNS::Topic")) == ["Topic", "PeopleTopic"]
    assert list(resources("AWS::ApiGatewayV2::Api")) == ["Api"]
    assert "LifecycleConfiguration" not in resources("AWS::S3::Bucket")["Bucket"]


@pytest.mark.parametrize(
    ("action", "holders"),
    [
        ("kms:Decrypt", {"Deliver"}),
        ("kms:Encrypt", {"Admin"}),
        ("sns:Publish", {"Heartbeat"}),
        ("sts:AssumeRole", {"Worker"}),
        ("lambda:InvokeFunction", {"Worker"}),
        ("bedrock:InvokeModel", {"Worker"}),
        ("dynamodb:Scan", set()),
        ("ssm:PutParameter", set()),
    ],
)
def test_who_holds_a_sensitive_action(action, holders):
    assert {name for name in FUNCTIONS if action in dict(grants(name))} == holders


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_has_its_own_narrow_role(function):
    assert named(FUNCTIONS[function]["Role"]) == f"{function}Role"
    for action, resource in grants(function):
        assert "*" not in action or action == "sqs:SendMessage*"
        unnarrowable = action.startswith("ec2:") or action == "sns:GetSubscriptionAttributes"
        assert "*" not in listed(resource) or function == "Apply" or unnarrowable
    denied = [each["Condition"] for each in statements(function) if each["Effect"] == "Deny"]
    denied = [each for each in denied if "lambda:SourceFunctionArn" not in each.get("ArnLike", ())]
    tokens = {"ForAnyValue:StringLike": {"dynamodb:LeadingKeys": [keys.partition("", "token", "*")]}}
    assert denied == ([] if function == "Admin" else [tokens])


def test_lambda_may_change_network_interfaces_and_job_code_may_not():
    allow, deny = [each for each in statements("Worker") if "ec2:CreateNetworkInterface" in each["Action"]]
    assert (allow["Effect"], deny["Effect"]) == ("Allow", "Deny")
    assert deny["Action"] == [action for action in allow["Action"] if "Describe" not in action]
    assert list(deny["Condition"]["ArnLike"]) == ["lambda:SourceFunctionArn"]


def test_the_manual_has_every_parameter():
    manual = (Path(__file__).parents[1] / "docs/deploy.md").read_text()
    assert [name for name in PARAMETERS if f"`{name}`" not in manual] == []


def test_every_function_can_be_built():
    assert set(FUNCTIONS) == {*ARTIFACTS, "Worker"}


def test_lambda_does_not_cut_chains_that_pass_through_queues():
    senders = {name for name in FUNCTIONS if "sqs:SendMessage*" in dict(grants(name))}
    # These two start chains, and are never part of one.
    for name in senders - {"Apply", "Heartbeat"}:
        assert FUNCTIONS[name]["RecursiveLoop"] == "Allow"
    assert "Worker" in senders


def test_queues_outlast_their_handlers_and_dead_letters_raise_an_alarm():
    alarms = resources("AWS::CloudWatch::Alarm")
    mappings = [(name, event["Properties"]) for name, event in EVENTS if event["Type"] == "SQS"]
    assert len(mappings) == 4
    for function, mapping in mappings:
        queue = QUEUES[named(mapping["Queue"])]
        letters = named(queue["RedrivePolicy"]["deadLetterTargetArn"])
        assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert queue["VisibilityTimeout"] >= number(FUNCTIONS[function]["Timeout"], "MaxValue")
        assert queue["RedrivePolicy"]["maxReceiveCount"] >= 5
        assert QUEUES[letters]["MessageRetentionPeriod"] == 14 * 86400
        assert named(alarms[f"{letters}Alarm"]["Dimensions"][0]["Value"]) == letters
    assert alarms["HeartbeatAlarm"]["TreatMissingData"] == "breaching"
    assert all(alarm["AlarmActions"] == alarm["OKActions"] == [{"Ref": "Topic"}] for alarm in alarms.values())


def test_a_refused_request_or_invocation_raises_an_alarm():
    alarms = resources("AWS::CloudWatch::Alarm")
    assert (alarms["ApiErrorsAlarm"]["MetricName"], alarms["ApiErrorsAlarm"]["Threshold"]) == ("5xx", 0)
    watched = {
        each["Dimensions"][0]["Value"]["Ref"] for each in alarms.values() if each["MetricName"] == "Throttles"
    }
    assert watched == FUNCTIONS.keys() - {"Apply", "Admin", "Heartbeat"}  # The others show in another alarm.


@pytest.mark.parametrize("function", FUNCTIONS)
def test_whoever_reads_mail_can_have_s3_decrypt_it(function):
    reads = ("s3:GetObject", {"Ref": "SourceBuckets"}) in grants(function)
    through_s3 = {"StringEquals": {"kms:ViaService": {"Fn::Sub": "s3.${AWS::Region}.amazonaws.com"}}}
    found = [each["Action"] for each in statements(function) if each.get("Condition") == through_s3]
    assert (reads, found) == (
        (True, ["kms:Decrypt"]) if function in ("Ingest", "Worker", "Admin") else (False, [])
    )


def test_defaults_fit_a_new_account():
    limits = [e["Properties"]["ScalingConfig"]["MaximumConcurrency"] for _, e in EVENTS if e["Type"] == "SQS"]
    assert [number(limit, "Default") for limit in limits] == [2] * 4  # SQS allows no fewer.
    assert "ReservedConcurrentExecutions" not in json.dumps(template())
    assert all("Default" in parameter for parameter in PARAMETERS.values())


def test_no_name_collides_with_a_second_stack():
    for name, resource in template()["Resources"].items():
        for key, value in resource.get("Properties", {}).items():
            if key.endswith("Name") and key not in ("StageName", "MetricName"):
                assert isinstance(value, dict), f"{name}.{key} is fixed"
    schedules = {name: e["Properties"]["OmitName"] for name, e in EVENTS if e["Type"] == "ScheduleV2"}
    assert schedules == {"Tick": True, "Heartbeat": True}


def test_the_dashboard_is_json_whose_dimensions_are_all_resources():
    body = resources("AWS::CloudWatch::Dashboard")["Dashboard"]["DashboardBody"]["Fn::Sub"]
    metrics = [metric for widget in json.loads(body)["widgets"] for metric in widget["properties"]["metrics"]]
    assert metrics
    assert all(re.fullmatch(r"\$\{.+\}", value) for _, _, _, value in metrics)


def test_definitions_apply_only_after_every_function_is_updated():
    functions = resources("AWS::Serverless::Function").keys()
    text = re.search(
        r"Type: Custom::Definitions\n(.*?)\n  \S",
        (Path(__file__).parents[1] / "template.yaml").read_text(),
        re.S,
    )[1]
    awaited = re.search(r"DependsOn: \[(.*)\]", text)[1].split(", ") + re.findall(r"!GetAtt (\w+)", text)
    assert len(functions) == 7 and functions <= set(awaited)


def test_no_function_gets_new_code_before_the_build_is_checked():
    awaited = {name: template()["Resources"][name].get("DependsOn") for name in FUNCTIONS}
    assert awaited == dict.fromkeys(FUNCTIONS, "Preflight") | {"Apply": None}
    assert resources("Custom::Preflight")["Preflight"]["Compiled"] == FUNCTIONS["Apply"]["Layers"][0]


def test_definitions_are_applied_again_when_the_format_changes():
    assert resources("Custom::Definitions")["Definitions"]["Format"] == FORMAT
