import pytest
from pydantic import ValidationError

from catchflow import StepError
from catchflow.language.models.policy import AccessPolicy

LINK_LOCAL = ["169.254.10.20", "fe80::1", "::ffff:169.254.10.20", "2851998228", "0xa9fe0a14"]


def allows(policy, host, resolved=None, **options):
    try:
        AccessPolicy(**policy).check_host(host, resolved, **options)
    except StepError as error:
        assert (error.error["type"], error.error["code"]) == ("policy", "blocked")
        return False
    return True


@pytest.mark.parametrize("address", LINK_LOCAL)
def test_link_local_addresses_are_denied_however_they_are_reached(address):
    assert not allows({}, address)
    assert not allows({"allow_hosts": "*"}, "shop.example", address)


def test_only_an_address_or_network_lifts_the_link_local_rule():
    assert allows({"allow_hosts": "169.254.10.0/24"}, "printer.example", "169.254.10.20")


@pytest.mark.parametrize(
    ("policy", "host", "resolved", "allowed"),
    [
        ({}, "shop.example", "10.0.0.1", True),
        ({"allow_hosts": "*.example.com"}, "API.example.com.", None, True),
        ({"allow_hosts": "*.example.com"}, "example.com.evil.example", None, False),
        ({"allow_hosts": []}, "shop.example", None, False),
        ({"allow_hosts": "10.0.0.0/8"}, "shop.example", "10.1.2.3", True),
        ({"allow_hosts": "10.0.0.0/8"}, "shop.example", "192.0.2.1", False),
        ({"allow_hosts": "shop.example", "deny_hosts": "10.0.0.0/8"}, "shop.example", "10.1.2.3", False),
    ],
)
def test_hosts_are_checked_by_name_and_by_address(policy, host, resolved, allowed):
    assert allows(policy, host, resolved) == allowed


def test_behind_a_proxy_a_name_must_be_allowed_as_a_name():
    assert not allows({"allow_hosts": "10.0.0.0/8"}, "shop.example", proxied=True)


@pytest.mark.parametrize(
    "policy", [{"deny_hosts": "https://shop.example"}, {"deny_hosts": "10.0.0.0/99"}, {"deny_steps": "htp"}]
)
def test_a_rule_that_could_never_match_is_refused(policy):
    with pytest.raises(ValidationError):
        AccessPolicy(**policy)
