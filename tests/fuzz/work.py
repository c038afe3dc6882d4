"""All that the gateway may do with some bytes, with nothing checked, so that it can be counted."""

from contextlib import suppress

from fastproxy.config.selection import Privacy
from fastproxy.dialects.answer.failures import opens_with_error
from fastproxy.dialects.answer.sse import EventSplitter, split_events
from fastproxy.dialects.answer.turn import Untranslatable
from fastproxy.dialects.answer.usage import Usage, holds_usage
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request import prefix, prompt, texts
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.signatures import find_signatures, without_signatures
from fastproxy.dialects.stepwise import encode_json
from fastproxy.dialects.translation import StreamTranslator, translate
from fastproxy.embedder.guards import may_share_answer, traits_of
from fastproxy.errors import Refusal
from fastproxy.routing.content.keywords import KeywordClassifier
from fastproxy.routing.content.privacy import Scanner
from tests.fuzz.answers import GRAMMARS
from tests.fuzz.bodies import EDITS
from tests.fuzz.translations import WAYS, translation_of

_DETECTORS = ["secrets", "credit_cards", "emails"]
_SCANNER = Scanner(Privacy(block_cloud_patterns=["größer"], detectors=_DETECTORS))
_KEYWORDS = KeywordClassifier({})
_READ_BYTES = 500


def json_body(data):
    with suppress(Refusal):
        body = JsonBody(data)
        _facts(body)
        prefix.prompt_text(body)
        for dialect in DIALECTS.values():
            if find_signatures(body, dialect)[0]:
                without_signatures(body, dialect, lambda _: True)


def form_body(data):
    with suppress(Refusal):
        _facts(FormBody(data, "multipart/form-data; boundary=b"))


def requests(data):
    for caller, upstream in WAYS:
        with suppress(Refusal):
            body = JsonBody(data)
            request = {name: body.get(name) for name in body.names()}
            way = DIALECTS[caller], DIALECTS[upstream]
            encode_json(translate(request, *way, Target(is_local=True), with_usage=True).request)


def usage(data):
    opens_with_error(data)
    for grammar in GRAMMARS:
        grammar.note_answer(data, Usage())
    for dialect in DIALECTS.values():
        dialect.translated_error(500, data)
        dialect.error_event(data, data)


def answers(data):
    for way in WAYS:
        with suppress(Untranslatable):
            translation_of(*way).whole_answer(data, Usage())


def events(data):
    holds_usage(data)
    for grammar in GRAMMARS:
        grammar.may_finish(data)
        used = Usage()
        for event in split_events(data):
            chunk = grammar.interpret(event)[1]
            grammar.tokens_said(chunk)
            grammar.note_event(event, chunk, used)


def sse(data):
    splitter = EventSplitter()
    for start in range(0, len(data), _READ_BYTES):
        split_events(splitter.feed(data[start : start + _READ_BYTES]))


def streams(data):
    for caller, upstream in WAYS:
        translator = StreamTranslator(translation_of(caller, upstream), DIALECTS[upstream].grammar)
        with suppress(Untranslatable):
            translator.feed(data)
            translator.end(Usage())


def text(data):
    said = data.decode(errors="ignore")
    _SCANNER.flags(said)
    _KEYWORDS.classify(said)
    traits = traits_of(said)
    may_share_answer(traits, traits)


def _facts(body):
    prompt.estimate_prompt_tokens(body)
    prompt.conversation_hash(body)
    texts.needed_capabilities(body)
    texts.last_user_text(body, 2)
    with suppress(texts.Unscannable):
        texts.scannable_text(body, False)
    body.canonical(())
    body.encode(EDITS)
