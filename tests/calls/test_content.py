"""What a tool sends beside its data: text, images and files."""

import base64
import json

import pytest
from langchain_core.messages import ToolMessage

from planloom.calls.media import separate
from planloom.calls.results import read_output
from planloom.tasks.values import to_json

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
DATA = base64.b64encode(PNG).decode()
IMAGE = {"type": "image", "base64": DATA, "mime_type": "image/png"}
LABEL = "[image/png, attached]"


def text(words):
    return {"type": "text", "text": words}


def returned(content, artifact=None):
    return read_output(ToolMessage(content, artifact=artifact, tool_call_id="call"))


def test_text_and_images_are_kept_beside_structured_content():
    got = returned([text("See the chart"), IMAGE], {"structured_content": {"points": 3}})
    shown = separate(got.value, got.content)
    assert got.value == {"points": 3}
    assert (shown.text, shown.media) == (f'{{"points": 3}}\nSee the chart\n{LABEL}', [IMAGE])


def test_text_is_kept_beside_an_artifact():
    got = returned("2 of 90 rows; ask for page 2", [1, 2])
    assert (got.value, separate(got.value, got.content).note) == ([1, 2], "2 of 90 rows; ask for page 2")


@pytest.mark.parametrize(
    ("texts", "data"),
    [
        (['{\n "a": 1}'], {"a": 1}),
        (["hi"], {"result": "hi"}),
        (["a", '{"b": 2}'], {"result": ["a", {"b": 2}]}),
    ],
)
def test_text_that_only_repeats_the_data_is_not_kept_twice(texts, data):
    assert returned([text(one) for one in texts], {"structured_content": data}).content == []


def test_an_image_that_is_the_result_is_stored_there_alone():
    got = returned([IMAGE | {"id": "lc_1"}, text("Error 503")])
    shown = separate(got.value, got.content)
    assert json.dumps([got.value, got.content, got.text]).count(DATA) == 1
    assert (shown.text, shown.media) == (f"{LABEL}\nError 503", [IMAGE])


@pytest.mark.parametrize(
    "form",
    [
        IMAGE,
        PNG,
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
        {"type": "image", "source_type": "base64", "mime_type": "image/png", "data": DATA},
    ],
    ids=["standard", "bytes", "openai", "anthropic", "langchain 0"],
)
def test_an_image_in_any_form_and_at_any_depth_is_sent_once_as_a_standard_block(form):
    shown = separate(to_json([{"page": 1, "shot": form}, [form]]))
    assert (shown.value, shown.media) == ([{"page": 1, "shot": LABEL}, [LABEL]], [IMAGE])


@pytest.mark.parametrize(
    "data",
    [
        [{"type": "file", "name": "a.txt", "url": "https://example.com/a.txt"}],
        [{"type": "file", "file_id": "7"}],
        [{"type": "text", "text": "Hi", "author": "Ada"}],
        {"cover": {"type": "image", "url": "https://example.com/a.png"}},
        [{"type": ["image"]}, {"type": "image", "source": 3}, {"type": "image_url"}],
        "base64:AAAA",
    ],
)
def test_data_that_only_looks_like_a_block_stays_data(data):
    shown = separate(data)
    assert (shown.value, shown.media) == (data, [])


def test_a_file_is_attached_read_or_named_as_the_model_allows():
    def file(mime_type, data=DATA):
        return {"type": "file", "mime_type": mime_type, "base64": data}

    link = {"type": "file", "url": "file:///a.txt"}
    blocks = [file("application/pdf"), file("text/csv", "YSxi"), file("application/zip"), link, IMAGE]
    shown = separate(blocks, profile={"image_inputs": False})
    assert shown.media == [file("application/pdf") | {"extras": {"filename": "file.pdf"}}]
    assert shown.text.splitlines() == [
        "[application/pdf, attached]",
        "[text/csv]",
        "a,b",
        "[application/zip, which cannot be shown]",
        '{"type": "file", "url": "file:///a.txt"}',
        "[image/png, which cannot be shown]",
    ]


def test_a_listing_that_looks_like_blocks_keeps_its_ids_and_addresses():
    listing = [{"type": "file", "id": "F9", "url": "https://files.example/a", "filename": "a.pdf"}]
    assert (separate(listing).value, separate(listing).media) == (listing, [])


def test_a_middleware_that_cleans_text_reaches_all_of_it_and_the_data_keeps_its_type():
    got = returned([text("Ask ada@example.com"), IMAGE], {"structured_content": {"to": "ada@example.com"}})
    cleaned = got.reworded(got.for_middleware().replace("ada@example.com", "[email]"))
    assert (cleaned.value, cleaned.content) == ({"to": "[email]"}, [text("Ask [email]"), IMAGE])
