import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fastproxy.config.difference import changes
from fastproxy.config.loading import load_file, load_text
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.schema import Config
from fastproxy.config.writing import as_yaml

CLEAN = """\
anonymous: true
providers:
  café: {base_url: "http://gpu:8000/v1", timeouts: {connect_ms: 250}}
models:
  qwen: {backends: [café], context: 4096}
"""


def load(text):
    return load_text(text, Path("/etc/fastproxy")).config


def errors(text):
    with pytest.raises(InvalidConfig) as caught:
        load(text)
    return [(problem.line, problem.path, problem.message) for problem in caught.value.problems]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("4096", '"4096"').encode(),
        (CLEAN + "roles:\nretry:\naliases:\n").encode(),
        f"---\n{CLEAN}...\n".encode(),
        json.dumps(load(CLEAN).document(), indent="\t").encode(),
    ],
    ids=["bom", "crlf", "no-last-newline", "quoted-number", "empty-sections", "markers", "json"],
)
def test_a_file_loads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "f").write_bytes(saved)
    assert load_file(tmp_path / "f").config == load(CLEAN)


def test_anchors_and_merges_are_expanded():
    config = load("""
providers:
  a: &a {base_url: "http://a/v1", local: true}
  b: {<<: *a, base_url: "http://b/v1"}
""")
    assert (config.providers["b"].base_url, config.providers["b"].local) == ("http://b/v1", True)


def test_text_keeps_its_spelling_where_yaml_sees_another_type():
    config = load("""
providers:
  no: {base_url: "http://a/v1", query: {api-version: 2024-10-21}, headers: {x-at: 22:00}}
models:
  3.10: {backends: [no], model: 007}
aliases: {fast: 3.10}
""")
    assert config.providers["no"].query == {"api-version": "2024-10-21"}
    assert config.providers["no"].headers == {"x-at": "22:00"}
    assert (config.models["3.10"].model, config.aliases["fast"]) == ("007", "3.10")


def test_all_errors_come_together_with_line_path_and_nearest_spelling():
    assert errors("""\
providers:
  gpu-a: {base_url: "http://a/v1", timeouts: {conect_ms: 1}}
models:
  qwen: {backends: [gpu-b]}
  big: {backends: [gpu-a], context: lots}
  qwen: {backends: [gpu-a]}
aliases: {fast: big}
retyr: {}
""") == [
        (2, "providers.gpu-a.timeouts.conect_ms", "unknown key; did you mean `connect_ms`?"),
        (4, "models.qwen.backends[0]", "`gpu-b` is not in providers; did you mean `gpu-a`?"),
        (5, "models.big.context", "must be a whole number"),
        (6, "models.qwen", "duplicate key, first on line 4"),
        (8, "retyr", "unknown key; did you mean `retry`?"),
    ]


@pytest.mark.parametrize(
    "provider",
    [
        "{base_url: 'http://a/v1', api_key: sk-SECRET}",
        "{base_url: 'http://a/v1', api_key_env: sk-SECRET}",
        "{base_url: 'http://a/v1', keys: [sk-SECRET]}",
        "{base_url: 'http://a/v1', headers: {Authorization: Bearer sk-SECRET}}",
        "{base_url: 'http://a/v1', query: {key: sk-SECRET}}",
        "{base_url: 'http://a/v1', proxy: 'http://me:SECRET@proxy:3128'}",
        "{base_url: 'http://me:SECRET@a/v1'}",
        "{base_url: 'http://a/v1', api_key_env: FASTPROXY_ADMIN_TOKEN}",
    ],
)
def test_a_literal_secret_is_refused_and_not_repeated(provider):
    [(_, path, message)] = errors(f"providers: {{a: {provider}}}")
    assert path.startswith("providers.a.")
    assert "SECRET" not in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("# only a comment\n", "is empty"),
        ("providers:\n\ta: {}\n", "tab"),
        ("- a\n", "must be a mapping"),
        ("a: " + "[" * 1100 + "]" * 1100, "nested"),
        ("a: &a [*a]", "nested"),
        ("oidc: {audience: a}", "is required"),
        ("oidc: {issuer: login.example.com, audience: a}", "must be an address"),
        ("anonymous: true\nprincipals: {ci: {}}", "beside principals"),
        ("aliases: {auto: x}\nmodels: {x: {backends: []}}", "reserved"),
        ("providers: {a: {base_url: 'http://a', headers: {x: \"1\\r\\ny: 2\"}}}", "one line"),
        ("default_model: !!python/name:os.system x", "tag"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            "expands",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_names_its_cause(text, cause):
    assert any(cause in message for _, _, message in errors(text))


def test_paths_start_from_the_files_folder():
    config = load("providers: {a: {base_url: 'https://a/v1', api_key_file: keys/a}}")
    assert config.providers["a"].api_key_file == "/etc/fastproxy/keys/a"


def _words(schema):
    return sorted(
        {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    )


_KEYS = st.sampled_from([*_words(Config.model_json_schema()), "a", "b"])
_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 3, -1.5, "", "a", "b", "*", "http://a/v1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=12,
)


@given(st.dictionaries(st.sampled_from(list(Config.model_fields)), _VALUES, max_size=4))
def test_any_document_is_explained_or_survives_being_stored(document):
    try:
        config = load(json.dumps(document))
    except InvalidConfig as invalid:
        assert invalid.problems
    else:
        assert Config.model_validate(config.document()) == config


def test_differences_name_the_entry_or_field_that_changed():
    before = load(CLEAN).document()
    after = load(CLEAN.replace("4096", "8192") + "aliases: {fast: qwen}").document()
    assert [change.describe() for change in changes(before, after)] == [
        "~ models.qwen.context: 4096 -> 8192",
        '+ aliases.fast: "qwen"',
    ]


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.text("?:-#,[{'\" \n\x85\u2028<=~.e0a", max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@settings(max_examples=30)
@given(JSON_VALUES)
@example({"temperature": 0.2, "?a": [":b", "? c", "d\x85e", "f \u2028 g", "\x7f"]})
def test_any_value_comes_back_from_an_export(value):
    document = load(CLEAN).document()
    document["models"]["qwen"]["set_params"] = {"field": value}
    for text in (as_yaml(document), json.dumps(document, ensure_ascii=False)):
        assert load(text).document() == document


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("%YAML 1.3\n---\nanonymous: true", None, "is not valid YAML"),
        ('default_model: "\\U99999999"', None, "is not valid YAML"),
        ("anonymous: true\ndefault_model: \x00", 2, "special characters"),
        ("anonymous:\xa0true\n\nretry:\n  max_retries: 1", 3, "line 1 has a no-break space"),
        ('"[key]": 1', 1, "unknown key"),
        (CLEAN.replace("context: 4096", "set_params: {a: .inf}"), 5, "must be a JSON value"),
    ],
)
def test_odd_text_is_refused_with_its_cause(text, line, cause):
    [(found, _, message)] = errors(text)
    assert found == line
    assert cause in message


@pytest.mark.filterwarnings("error")
def test_an_anchor_may_be_defined_again():
    config = load("retry: {max_retries: &n 1, max_backends: &n 2, backoff_max_ms: *n}")
    assert config.retry.backoff_max_ms == 2
