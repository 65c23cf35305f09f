"""What one tool returns reaches the next as it was, across a pause."""

import datetime
from typing import Any, Literal

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, v1, with_config
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

from planloom import create_plan_agent
from tests.support.harness import THREAD


def handed_on(value, kind):
    received = []

    def fetch():
        return value

    def save(item: kind):
        received.append(item)

    agent = create_plan_agent(None, [fetch, save], interrupt_on={"save": True}, checkpointer=InMemorySaver())
    agent.invoke({"tasks_context": {"program": "save(fetch())"}}, THREAD)
    assert agent.invoke(Command(resume=True), THREAD)["status"] == "completed"
    [item] = received
    return item


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Card(Camel):
    kind: Literal["card"] = "card"
    last_digits: str


class Cash(Camel):
    kind: Literal["cash"] = "cash"
    in_euros: bool = False


class Customer(Camel):
    credit_limit: int = 0
    pays_by: list[Card | Cash] = []
    notes: dict[str, Any] = {}


class Wire(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    code: str = Field("", serialization_alias="zipCode")


class Link(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    target: str = Field("", serialization_alias="$ref")


@dataclass(config=Camel.model_config)
class Account:
    credit_limit: int = 0
    city: str = Field("", validation_alias=AliasChoices(AliasPath("address", "city"), "town"))


@with_config(Camel.model_config)
class Terms(TypedDict, total=False):
    credit_limit: int


CUSTOMER = Customer(
    creditLimit=500, paysBy=[Card(lastDigits="007"), Cash(inEuros=True)], notes={"credit_limit": 1}
)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (CUSTOMER, Customer),
        ({"a": CUSTOMER}, dict[str, Customer] | None),
        (Wire(code="69"), Wire),
        (Link(target="a"), Link),
        (Account(creditLimit=5, town="Lyon"), Account),
        ({"credit_limit": 5}, Terms),
        ({"credit_limit": 1}, dict | Customer),
    ],
)
def test_a_field_with_an_alias_keeps_its_value(value, kind):
    assert handed_on(value, kind) == value


def test_a_field_with_an_alias_keeps_its_value_in_json_text():
    assert handed_on([CUSTOMER.model_dump_json()], list[Customer]) == [CUSTOMER]


class Attachment(Camel):
    raw_data: bytes


class Upload(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64")
    data: bytes


class Part(Upload):
    model_config = ConfigDict(val_json_bytes="base64")


PNG = b"\x89PNG\x00\xff"


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (PNG, bytes),
        (PNG, str | bytes),
        ([Attachment(rawData=PNG)], list[Attachment]),
        (Upload(data=PNG), Upload),
        (Part(data=PNG), Part),
        (b"plain", bytes),
        (b"base64:YWJj", bytes),
        (b"base64: a note", bytes),
        ("base64:iVBORwD/", str),
    ],
)
def test_bytes_arrive_as_they_were(value, kind):
    assert handed_on(value, kind) == value


def test_numpy_times_in_nanoseconds_stay_times():
    numpy = pytest.importorskip("numpy")
    wait, days = numpy.timedelta64(5 * 10**9, "ns"), numpy.array(["2024-01-02"], dtype="datetime64[ns]")
    assert handed_on(wait, datetime.timedelta) == datetime.timedelta(seconds=5)
    assert handed_on(days, list[str]) == ["2024-01-02T00:00:00"]


def test_a_model_of_pydantic_1_is_an_object():
    class Order(v1.BaseModel):
        is_paid: bool = v1.Field(False, alias="isPaid")

    class Orders(v1.BaseModel):
        __root__: list[Order]

    order = Order(isPaid=True)
    assert handed_on(order, Order) == order
    assert handed_on(Orders(__root__=[order]), Any) == [{"isPaid": True}]
