"""Tools as a planner is shown them."""

import json
from typing import Literal

from langchain_core.tools import StructuredTool
from pydantic import BaseModel, ConfigDict, Field

from planloom.calls.toolbox import prepare_tools
from planloom.models.tool_view import describe_tools, python_tools
from planloom.tasks.values import to_json

TEXT = {"type": "string"}


def declared(name, description="", returns=None, **schema):
    schema = {"type": "object", "properties": {}, **schema}
    metadata = {"output_schema": returns}
    return StructuredTool(
        name=name, description=description, args_schema=schema, func=dict, metadata=metadata
    )


def prepared(*tools):
    return list(prepare_tools(tools).values())


def lines(*tools):
    return python_tools(prepared(*tools), "", 12_000).fixed.splitlines()


class Ticket(BaseModel):
    number: int = Field(description="The number of the ticket.")
    state: Literal["open", "shut"]
    due: str | None = Field(None, description="The last day, as YYYY-MM-DD.")


def test_a_type_that_tools_share_is_written_once():
    def get_ticket(number: int) -> Ticket:
        """Fetch one."""

    def search(query: str, limit: int = 10, owner: str | None = None, anything=True) -> list[Ticket]:
        """Find
        some."""

    assert lines(get_ticket, search) == [
        'Ticket = {"number":int, "state":Literal["open","shut"], "due"?:str|None (last day, as YYYY-MM-DD)}',
        "get_ticket(number:int) -> Ticket # Fetch one",
        "search(query:str, limit:int=10, owner:str=None, anything=True) -> list[Ticket] # Find some",
    ]


def test_names_are_those_that_a_program_must_write():
    properties = {"page-size": {"type": "integer", "maximum": 50}, "from": TEXT | {"description": "Sender."}}
    tool = declared("mail.list", properties=properties, required=["from"])
    assert lines(tool) == ["mail_list(from_:str, page_size:int=None) # from_: Sender | page_size: maximum 50"]


def test_only_a_note_that_adds_nothing_is_left_out():
    def noted(name, note):
        return "#" in lines(declared(name, properties={"id": TEXT | {"description": note}}))[0]

    assert not noted("close_ticket", "The id of the ticket to close.")
    assert noted("close_ticket", "Not the id of the ticket.")
    assert noted("link_user_to_group", "The id of the group.")
    assert noted("send_money", "The id to send to.")


def test_types_that_hold_themselves_or_share_a_name_stay_apart():
    def tree(leaf):
        node = {"title": "Node", "properties": {"leaf": leaf, "kids": {"items": {"$ref": "#/$defs/Node"}}}}
        return {"$ref": "#/$defs/Node", "$defs": {"Node": node | {"required": ["leaf", "kids"]}}}

    endless = {"anyOf": [TEXT, {"type": "array", "items": {"$ref": "#"}}]}
    tools = declared("a", returns=tree(TEXT)), declared("b", returns=tree({})), declared("c", returns=endless)
    assert lines(*tools)[:4] == [
        'Node = {"leaf":str, "kids":list[Node]}',
        'Node_ = {"leaf":Any, "kids":list[Node_]}',
        "a() -> Node",
        "b() -> Node_",
    ]
    assert lines(*tools)[4] == "c() -> str|list[str|list]"


def test_both_forms_follow_local_references_and_all_of():
    properties = {"home": {"properties": {"street": TEXT}}, "work": {"$ref": "#/properties/home"}}
    pair = {"type": "array", "items": [TEXT, {"type": "number"}], "nullable": True}
    tool = declared("save", properties=properties, allOf=[{"properties": {"at": pair}, "required": ["at"]}])
    assert describe_tools(prepared(tool), "", 12_000) == (
        "save(home?: {street?: string}, work?: {street?: string}, at: [string, number]|null): "
    )
    assert lines(tool) == ['save(at:[str, float]|None, home:{"street"?:str}=None, work:{"street"?:str}=None)']


def test_fields_are_named_as_the_result_has_them():
    class Wire(BaseModel):
        model_config = ConfigDict(serialize_by_alias=True)
        zip_code: str = Field(alias="zipCode")

    class User(BaseModel):
        user_id: int = Field(alias="userId")
        home: Wire

    def me() -> User:
        return User(userId=1, home=Wire(zipCode="69"))

    assert to_json(me()) == {"user_id": 1, "home": {"zipCode": "69"}}
    assert lines(me) == ['me() -> {"user_id":int, "home":{"zipCode":str}} # me']


def test_a_description_is_whole_while_the_budget_lasts():
    tools = prepared(declared("sql", "Rule. " * 900 + "Never drop"), declared("other", "Short"))
    for write in (describe_tools, lambda *args: python_tools(*args).fixed):
        assert "Never drop" in write(tools, "", 6000)
        cut = write(tools, "", 5000)
        assert 4000 < len(cut) <= 5000 and "[cut" in cut and "Short" in cut


def test_the_fixed_part_does_not_depend_on_the_request():
    crowd = [declared(f"ledger_{n}", f"Report the stock of depot {n}.") for n in range(300)]
    tools = prepared(*crowd, declared("send_sms", "Text a phone."))
    phone, depot = (
        python_tools(tools, request, 2000, {"ledger_9"}) for request in ("Text my phone", "Depot 217")
    )
    assert phone.fixed == depot.fixed and "ledger_0, " in phone.fixed
    assert (
        "send_sms(" in phone.shortlist and "ledger_217(" in depot.shortlist and "ledger_9(" in depot.shortlist
    )
    assert all(len(fixed + shortlist) <= 2000 for fixed, shortlist in (phone, depot))
    assert python_tools(tools, "Text my phone", 20_000).shortlist == ""


def test_the_outside_suite_of_24_tools_fits_in_8000_characters_whole(data_dir):
    suite = json.loads((data_dir / "jobs" / "suites.json").read_text())["tools"]["workspace"]
    tools = [declared(one["name"], one["description"], one["returns"], **one["parameters"]) for one in suite]
    fixed, shortlist = python_tools(prepared(*tools), "", 8000)
    assert (len(tools), shortlist) == (24, "")
    assert all(" ".join(one["description"].split()).removesuffix(".") in fixed for one in suite)
