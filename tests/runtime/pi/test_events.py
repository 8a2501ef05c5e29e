import json

from hypothesis import given
from hypothesis import strategies as st

from agent_entry.runtime.pi.events import EventReader

TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from("\u2028\x85\n\r"), max_size=80)
WANTED = TEXT.map(
    lambda text: {"type": "message_end", "message": {"role": "assistant", "text": text}}
)
UNWANTED = TEXT.map(lambda text: {"type": "message_update", "delta": text})


@given(st.lists(WANTED | UNWANTED, max_size=5), st.data())
def test_any_split_into_chunks_parses_the_same(events, data):
    lines = [json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events]
    stream = "".join(f"{line}\r\nnot json\n" for line in lines).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=20)))
    reader = EventReader()
    chunks = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    parsed = [event for chunk in chunks for event in reader.feed(chunk)]
    assert parsed == [event for event in events if event["type"] == "message_end"]
