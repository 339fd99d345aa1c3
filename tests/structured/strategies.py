from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "type", "", "x/~y", "@1"])
SCALARS = st.sampled_from([None, True, False, 0, 1, -3, 2.5, 1200, "", "1", "true", "Ada", "5:30pm", "é 😀", "=@0"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))
TEXTS = st.sampled_from(["Ada pays -3 or 1,200 at 5:30pm, 2.5 é 😀 1", "true", "=@0 Ada Ada"])

_TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
_LEAVES = st.one_of(
    st.builds(dict, type=_TYPES | st.lists(_TYPES, min_size=1, max_size=3, unique=True)),
    st.builds(dict, enum=st.lists(SCALARS | st.just([1]) | st.just({"a": 1}), min_size=1, max_size=3, unique_by=repr)),
    st.builds(dict, const=SCALARS),
    st.sampled_from([True, {"$ref": "#/$defs/list"}]),
)


def _compound(inner):
    some, counts = st.lists(inner, min_size=1, max_size=2), st.integers(0, 3)
    of_object = {"required": st.lists(KEYS, max_size=2, unique=True), "additionalProperties": st.booleans() | inner}
    of_array = {"items": inner | st.just(False), "prefixItems": some, "minItems": counts, "maxItems": counts}
    properties = st.dictionaries(KEYS, inner, max_size=3)
    return st.one_of(
        st.fixed_dictionaries({"type": st.just("object"), "properties": properties}, optional=of_object),
        st.fixed_dictionaries({"type": st.just("array")}, optional=of_array),
        st.builds(dict, anyOf=some),
        st.builds(dict, allOf=some),
    )


_LIST = {"type": ["object", "null"], "properties": {"a": {"$ref": "#/$defs/list"}}, "required": ["a"]}
SCHEMAS = _compound(st.recursive(_LEAVES, _compound, max_leaves=4)).map(lambda own: own | {"$defs": {"list": _LIST}})
