import json

from hypothesis import given
from hypothesis import strategies as st

from runtime.datasets.json_text import with_numbers

TEXT = st.text('"\\[]{},: é猫a', max_size=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(
    JSON, st.sampled_from([None, 1, "\t"]), st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.data()
)
def test_only_the_chosen_values_change(document, indent, ensure_ascii, encoding, data):
    numbers = {}

    def changed(value, place):
        if isinstance(value, dict):
            return {key: changed(each, (*place, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(each, (*place, index)) for index, each in enumerate(value)]
        return numbers.setdefault(place, len(numbers) + 0.5) if data.draw(st.booleans()) else value

    before, after = (
        f" {json.dumps([each], indent=indent, ensure_ascii=ensure_ascii)}\r\n"
        for each in (document, changed(document, (0,)))
    )
    assert with_numbers(before.encode(encoding), numbers) == after.encode()


def test_other_numbers_keep_their_spelling_and_the_last_of_a_repeated_key_counts():
    text = b'{"a": 1.50, "b": [1e2], "b": 0, "\\u0062" : [ "7" , 1E2 ]}'
    assert with_numbers(text, {("b", 0): 2.5}) == text.replace(b'"7"', b"2.5")
