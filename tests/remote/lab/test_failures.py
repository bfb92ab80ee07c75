"""No capacity, no rights yet, no internet, no credentials, and hosts that idled."""

import json
import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import pytest
from moto.cloudformation.models import Event

from runner.aws import Aws
from runner.model.lab.record import OUTPUTS, recorded_lab
from runner.remote.lab.host import Ec2Host
from tests.remote.lab.fake_aws import ACCOUNT, OPERATOR, REGION
from tests.remote.lab.fake_cloudformation import moto_instance, moto_stack
from tests.remote.lab.fake_ec2 import refusal as refused_by_aws
from tests.remote.lab.fake_host import terminate
from tests.remote.lab.test_commands import upload_run
from tests.remote.lab.test_janitor import NOW, asking, refusal
from tests.remote.lab.test_measuring import QUICK, open_to
from tests.remote.lab.test_template import of_type

M8G, M8I = "m8g.metal-48xl", "m8i.metal-48xl"
NO_CAPACITY = f"We currently do not have sufficient {M8G} capacity in the Availability Zone"


def zones_of(data):
    return data["Zonem8imetal48xl"], data["Zonem8gmetal48xl"]


def fail_for_capacity(stack, zone):
    for kind, id, status, reason, given in [
        ("Subnet", "subnet-1", "CREATE_COMPLETE", None, {"AvailabilityZone": zone}),
        (
            "Instance",
            "",
            "CREATE_FAILED",
            NO_CAPACITY,
            {"InstanceType": M8G, "SubnetId": "subnet-1"},
        ),
    ]:
        named = stack.stack_id, stack.name, kind, id, f"AWS::EC2::{kind}"
        stack.events.append(Event(*named, status, reason, json.dumps(given)))
    stack.status = "ROLLBACK_COMPLETE"


def test_a_type_goes_to_the_zone_that_has_it_and_its_reservation_ends(janitor, aws):
    aws.ec2.full = {(M8G, "us-east-1a")}
    data = janitor.ask("Create", asking(hosts="m8i,m8g:2"))["Data"]
    assert zones_of(data) == ("us-east-1a", "us-east-1b")
    assert data["Blockm8imetal48xl"] != data["Blockm8gmetal48xl"]
    used, unused = aws.ec2.standing()
    assert (unused["AvailableInstanceCount"], unused["EndDate"].timestamp()) == (2, NOW + 1800)
    assert unused["EndDate"].timestamp() <= int(data["Cutoff"])  # so the budget has paid for it

    used["AvailableInstanceCount"] = 0
    janitor.invoke(data)
    assert aws.ec2.standing() == [unused]
    janitor.travel_to(NOW + 1801)
    janitor.invoke(data)
    assert aws.ec2.standing() == []


def test_a_type_without_capacity_costs_nothing_and_the_rest_get_a_command(janitor, aws):
    aws.ec2.full = {(M8G, f"us-east-1{zone}") for zone in "abcdef"}
    reason = refusal(janitor.ask("Create", asking(hosts="m8i,m8g,m9g=7")))
    assert f"no capacity for {M8G} in us-east-1a" in reason
    assert aws.ec2.reservations and not aws.ec2.standing()
    (hosts,) = re.findall(r"-c hosts=(\S+)", reason)
    assert hosts == f"{M8I},m9g.metal-48xl=7"
    assert janitor.ask("Create", asking(hosts=hosts))["Status"] == "SUCCESS"


@pytest.mark.parametrize("spot", [True, False])
def test_without_reservations_a_retry_avoids_the_zone_that_failed(janitor, aws, cli, spot):
    aws.ec2.denied = {"CreateCapacityReservation"}
    janitor.travel_to(time.time())
    cloudformation = boto3.client("cloudformation")
    cloudformation.create_stack(StackName="tailwall-main", TemplateBody='{"Resources": {}}')
    fail_for_capacity(moto_stack("tailwall-main"), "us-east-1a")
    said = cli("status", expect=1).err
    assert NO_CAPACITY in said and "The same `cdk deploy` tries another zone first" in said
    cloudformation.delete_stack(StackName="tailwall-main")
    data = janitor.ask("Create", asking(hosts="m8i,m8g", spot=spot))["Data"]
    assert zones_of(data) == ("us-east-1a", "us-east-1b")


def test_the_janitor_outlasts_a_role_that_is_not_ready(janitor):
    admit, refusals = janitor.module["admit"], ["AccessDenied", "UnauthorizedOperation"]

    def denied_at_first(*arguments):
        if refusals:
            raise refused_by_aws(refusals.pop())
        return admit(*arguments)

    janitor.module["admit"] = denied_at_first
    assert janitor.ask("Create", asking())["Status"] == "SUCCESS"
    refusals += ["AccessDenied"] * 20
    assert "AccessDenied" in refusal(janitor.ask("Update", asking()))


@pytest.mark.slow
def test_a_run_starts_a_host_that_idled_and_its_spend_is_kept(
    deploy, new_host, cli, routes, monkeypatch
):
    record = deploy(hosts="m8g=10")
    host = new_host(record, "m8g")
    host.tend(at=time.time() + 21 * 60)
    moto_instance(host.id).launch_time -= timedelta(hours=1)
    assert "m8g  m8g.metal-48xl   stopped" in cli("status").out
    assert "A run starts it again" in cli(*QUICK, "--dry-run").err and host.stopped

    look = Ec2Host._look

    def boot_once_started(*arguments):
        instance = moto_instance(host.id)
        instance.launch_time = datetime.now(UTC).replace(tzinfo=None)
        instance.nics[0].public_ip = host.address
        host.steward["state"].update(busy=time.time(), stopped=None)
        host.tend(at=time.time())
        return look(*arguments)

    monkeypatch.setattr(Ec2Host, "_look", boot_once_started)
    assert cli(*QUICK).json["complete"]
    (shown,) = cli("status", "--json").json["hosts"]
    assert (shown["state"], round(shown["usd_spent"])) == ("ready", 10)


def test_a_host_without_internet_shows_its_stage_and_then_its_console(
    deploy, aws, cli, monkeypatch
):
    record, looks = deploy(hosts="m8g"), []
    console = ["cloud-init[7]: 2026-01-01T00:00:09Z install_packages"]

    def get_console_output(_):
        looks.append(1)
        if len(looks) == 8:
            console.extend(
                ["Could not connect to the mirror", "Tailwall: this host could not reach"]
            )
            console.extend(["Stopping a unit"] * 50)
            terminate(record, "m8g", "Client.InstanceInitiatedShutdown")
        return {"Output": "\r\n".join(console)}

    monkeypatch.setattr(aws.ec2, "get_console_output", get_console_output, raising=False)
    said = cli(*QUICK, expect=1).err
    assert "m8g: setting up (install packages)" in said
    assert "could not reach the internet or the lab's bucket" in said
    assert "Could not connect to the mirror" in said and "Stopping a unit" not in said


def test_credentials_that_expire_in_a_run_name_the_open_rule_and_the_way_on(
    deploy, cli, monkeypatch
):
    record, look = deploy(hosts="m8g"), Ec2Host._look
    with monkeypatch.context() as patch:

        def expire(host, say):
            patch.setenv("AWS_CREDENTIAL_EXPIRATION", "2001-01-01T00:00:00Z")
            host._session.lab.aws.__dict__.update(Aws(REGION).__dict__)
            return look(host, say)

        patch.setattr(Ec2Host, "_look", expire)
        said = cli(*QUICK, "--out", "day", expect=1).err
    assert "Your AWS credentials have expired" in said and "RuntimeError" not in said
    assert "tailwall sweep --resume day" in said
    assert f"SSH may still be open to {OPERATOR}/32" in said and record.security_group in said
    assert open_to(record) == [(22, f"{OPERATOR}/32")]


def test_all_regions_lists_each_lab_with_its_cost(deploy, cli, aws):
    deploy(hosts="m8i=10,m8g=4")
    terminate(deploy(lab_name="spent", hosts="m8a"), "m8a")
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "tailwall:lab", "Value": "lost"}]}]
    boto3.client("ec2", "eu-west-1").run_instances(
        ImageId="ami-1", InstanceType=M8G, MinCount=1, MaxCount=1, TagSpecifications=tags
    )
    aws.ec2.regions = [REGION, "eu-west-1", "us-west-2"]
    view = cli("status", "--all-regions", "--json").json
    assert [
        (lab["lab"], lab["region"], lab["stack"], lab["usd_per_hour"]) for lab in view["labs"]
    ] == [
        ("lost", "eu-west-1", None, 8.62),
        ("main", REGION, "CREATE_COMPLETE", 14),
        ("spent", REGION, "CREATE_COMPLETE", 0),
    ]
    assert (
        f"in account {ACCOUNT}, in eu-west-1, us-east-1, us-west-2."
        in cli("status", "--all-regions").out
    )
    aws.ec2.denied = {"DescribeInstances"}
    said = cli("status", "--all-regions", expect=1).out
    assert "Not looked in eu-west-1" in said and "No lab" not in said


def test_a_trial_host_gets_nested_virtualisation_and_metal_does_not(synthesise):
    template = synthesise(hosts="m8i.2xlarge,m8g").template
    launches = of_type(template, "AWS::EC2::LaunchTemplate")
    assert {
        (host := each["Properties"])["InstanceType"]: launches[
            host["LaunchTemplate"]["LaunchTemplateId"]["Ref"]
        ]["Properties"]["LaunchTemplateData"].get("CpuOptions")
        for each in of_type(template, "AWS::EC2::Instance").values()
    } == {"m8i.2xlarge": {"NestedVirtualization": "enabled"}, M8G: None}


def test_a_lab_of_the_first_release_is_found_collected_and_destroyed(aws, cli):
    cloudformation = boto3.client("cloudformation")
    template = (Path(__file__).parent / "released-template.json").read_text()
    cloudformation.create_stack(StackName="tailwall-main", TemplateBody=template)
    outputs = cloudformation.describe_stacks()["Stacks"][0]["Outputs"]
    OUTPUTS.parent.mkdir()
    OUTPUTS.write_text(
        json.dumps({"s": {each["OutputKey"]: each["OutputValue"] for each in outputs}})
    )
    upload_run(recorded_lab(), "done")
    view = cli("status", "--json").json
    assert (view["usd_per_hour"], view["zones"], view["dashboard"]) == (10.16, ["us-east-1a"], None)
    ended = cli("teardown", "--json").json
    assert (ended["runs"], ended["leftovers"]) == (["results/R"], [])
