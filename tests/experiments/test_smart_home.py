from train.slot_filler import SlotFiller
from train.smart_home import is_right
from train.templates import TemplateCaller


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


EXAMPLES = [
    {"source": source.format(room), "target": call(name, room=room, **arguments)}
    for room in ("Hall", "Attic", "Shed")
    for source, name, arguments in [
        ("switch the {} on", "switch", {"state": "lit"}),
        ("turn the {} on", "switch", {"state": "lit"}),
        ("turn the {} off", "switch", {"state": "dark"}),
        ("dim the {} to 20", "dim", {"level": 20}),
    ]
]


def test_templates_share_their_alternatives_and_take_new_names():
    caller = TemplateCaller(EXAMPLES, "en")
    assert caller.guess("switch the Wine Cellar off!").target == call("switch", room="Wine Cellar", state="dark")
    assert caller.guess("dim the Hall to fifty").target == call("dim", room="Hall", level=50)
    listed = TemplateCaller(EXAMPLES, "en", {"room": ["Loft"]})
    assert listed.guess("turn the Loft on").target and listed.guess("turn the kettle on").target is None


def test_the_crf_chooses_what_is_not_copied_and_reads_a_spelled_number():
    model = SlotFiller(EXAMPLES, "en", 0.03)
    assert model.guess("turn the Loft off").target == call("switch", room="Loft", state="dark")
    assert model.guess("dim the Loft to fifty", {"room": ["Loft"]}).target == call("dim", room="Loft", level=50)


def test_case_is_ignored_only_under_a_listed_key():
    assert is_right(call("f", room="hall"), call("f", room="Hall"), {"room": []}) and is_right(None, None, None)
    assert not is_right(call("f", room="hall"), call("f", room="Hall"), None) and not is_right(None, call("f"), None)
