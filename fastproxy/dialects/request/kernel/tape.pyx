# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""A request as a tape: a flat list of its values, which routing can walk without building them.

Each method has a twin in Python, in prompt.py, prefix.py or jsonbody.py, which is the reference.
The kernel never refuses a request: it leaves whatever is invalid or odd to those.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, strncmp

import sys

import msgspec

from fastproxy.dialects.request import vocabulary

include "words.pxi"
include "parser.pxi"

cdef Py_ssize_t MOST_BYTES = 1_000_000  # No request of this size has too many values.
cdef object Raw = msgspec.Raw
cdef object decode = msgspec.json.Decoder().decode
cdef bytes ATTRIBUTION = vocabulary.ATTRIBUTION.encode()
cdef Py_ssize_t TOKEN_BYTES = vocabulary.BYTES_PER_TOKEN
cdef Py_ssize_t MEDIA_BYTES = vocabulary.TOKENS_PER_MEDIA_PART * TOKEN_BYTES
cdef Py_ssize_t LONGEST_COPY = 4096  # Up to here, a copy is cheaper than a view.


def read_tape(bytes data not None):
    """None unless `data` is a JSON object of at most `MOST_BYTES`, and nothing in it is odd."""
    if len(data) > MOST_BYTES:
        return None
    cdef Tape tape = Tape.__new__(Tape)
    cdef Parser* parser = &tape.parser
    tape.data = data
    parser.data = parser.at = <const uint8_t*>PyBytes_AS_STRING(data)
    parser.end = parser.data + len(data)
    # No string is longer for being unescaped, so none is written further on than it is read.
    parser.strings = parser.strings_end = <uint8_t*>malloc(len(data))
    if parser.strings == NULL or next_byte(parser) != c"{" or not parse_value(parser, 0, True):
        return None
    next_byte(parser)
    if parser.at != parser.end:
        return None
    tape.tokens = parser.tokens
    tape.find_turns()
    return tape


@cython.final
@cython.no_gc
@cython.internal
cdef class Tape:
    """A request's JSON values in document order.

    Token 0 is the request itself. As a member's value, 0 therefore means that there is none.
    """

    cdef bytes data
    cdef Parser parser
    cdef Token* tokens
    cdef uint32_t turns
    cdef readonly object turns_field
    cdef uint32_t* run  # While text is gathered: the strings that are not yet in a piece.
    cdef uint32_t run_length

    def __dealloc__(self):
        free(self.parser.strings)
        free(self.parser.tokens)
        free(self.run)

    def fields(self):
        cdef dict fields = {}
        cdef uint32_t key = 1
        while key < self.tokens[0].after:
            fields[self.string(key)] = Raw(self.source(key + 1))
            key = self.tokens[key + 1].after
        return fields

    def text_size(self):
        """Bytes of text in the prompt, with media and token ids counted at their worth."""
        cdef Token* tokens = self.tokens
        cdef Py_ssize_t size = 0
        cdef uint32_t key = 1, turn
        while key < tokens[0].after:
            if tokens[key].word != MESSAGES:
                if MEANINGS[tokens[key].word] & HOLDS_PROMPT:
                    size += self.size_of(key + 1)
            elif tokens[key + 1].kind == LIST:
                turn = key + 2
                while turn < tokens[key + 1].after:
                    size += self.size_of(self.member(turn, CONTENT))
                    size += self.size_of(self.member(turn, TOOL_CALLS))
                    turn = tokens[turn].after
            key = tokens[key + 1].after
        return size

    def text(self, str field not None):
        """A field's text in pieces: bytes, or for media and token ids their decoded value."""
        cdef list pieces = []
        self.start_run()
        self.gather(self.field(field), pieces)
        self.end_run(pieces)
        return pieces

    def turns_text(self):
        """As `text`, for the turns before the first answer, and for the rest."""
        cdef Token* tokens = self.tokens
        cdef list opening = [], rest = [], pieces = opening
        cdef uint32_t turn = self.turns + 1, content
        self.start_run()
        while self.turns and turn < tokens[self.turns].after:
            if tokens[turn].kind == OBJECT:
                if pieces is opening and not self.is_opening(turn):
                    self.end_run(opening)
                    pieces = rest
                content = self.member(turn, CONTENT)
                if tokens[turn].size == 2 and tokens[content].kind == STRING:
                    self.gather(content, pieces)
                else:
                    self.gather(turn, pieces)
            turn = tokens[turn].after
        self.end_run(pieces)
        return opening, rest

    def opening_turns(self):
        """The first turns, up to an answer, decoded."""
        cdef list turns = []
        cdef uint32_t turn = self.turns + 1
        while self.turns and turn < self.tokens[self.turns].after and self.is_opening(turn):
            turns.append(decode(self.source(turn)))
            turn = self.tokens[turn].after
        return turns

    def skeleton(self, str field not None):
        """A field decoded, but with a space for each text of prose that is not empty."""
        cdef uint32_t value = self.field(field)
        return self.build(value, True) if value else None

    def mentions(self, str field not None, names):
        """Whether a key or a string in the field is one of these names."""
        cdef uint32_t value = self.field(field), inner
        cdef uint8_t word
        for name in names if value else ():
            word = PLACES[name]
            for inner in range(value, self.tokens[value].after):
                if self.tokens[inner].word == word:
                    return True
        return False

    cdef void find_turns(self) noexcept:
        cdef uint32_t messages = self.member(0, MESSAGES), items = self.member(0, INPUT)
        if self.tokens[messages].kind == LIST:
            self.turns, self.turns_field = messages, NAMES[MESSAGES]
        elif self.tokens[items].kind == LIST and self.tokens[items].size:
            if self.tokens[items + 1].kind == OBJECT and (
                self.member(items + 1, ROLE) or not self.member(items + 1, TEXT)
            ):
                self.turns, self.turns_field = items, NAMES[INPUT]

    cdef uint32_t field(self, str name) except? 0:
        cdef uint8_t word = PLACES.get(name, 0)
        if not MEANINGS[word] & HOLDS_PROMPT:
            raise ValueError(f"`{name}` holds no prompt, so it is not on the tape")
        return self.member(0, word)

    cdef uint32_t member(self, uint32_t holder, uint8_t word) noexcept:
        cdef Token* tokens = self.tokens
        cdef uint32_t key = holder + 1
        while tokens[holder].kind == OBJECT and key < tokens[holder].after:
            if tokens[key].word == word:
                return key + 1
            key = tokens[key + 1].after
        return 0

    cdef inline bint is_opening(self, uint32_t turn) noexcept:
        return MEANINGS[self.tokens[self.member(turn, ROLE)].word] & OPENING_ROLE

    cdef inline bint is_media(self, uint32_t part) noexcept:
        return MEANINGS[self.tokens[self.member(part, TYPE)].word] & FLAT_PART

    cdef object source(self, uint32_t value):
        cdef Py_ssize_t start = self.tokens[value].start, end = self.tokens[value].end
        if end - start > LONGEST_COPY:
            return memoryview(self.data)[start:end]
        return (<const char*>self.parser.data)[start:end]

    cdef object string(self, uint32_t value):
        cdef Token* token = self.tokens + value
        if token.word:
            return NAMES[token.word]
        return (<const char*>self.parser.strings + token.text)[:token.size].decode("utf-8")

    cdef Py_ssize_t size_of(self, uint32_t value) noexcept:
        cdef Token* tokens = self.tokens
        cdef Py_ssize_t size = 0
        cdef uint32_t inner = value + 1
        cdef bint is_object = tokens[value].kind == OBJECT
        if not value:
            return 0
        if tokens[value].kind == STRING:
            return tokens[value].size
        if tokens[value].kind == INTEGER:
            return TOKEN_BYTES
        if self.is_media(value):
            return MEDIA_BYTES
        while inner < tokens[value].after:
            if not (is_object and MEANINGS[tokens[inner].word] & NOT_TEXT):
                size += self.size_of(inner + is_object)
            inner = tokens[inner + is_object].after
        return size

    cdef int start_run(self) except -1:
        if self.run == NULL:
            self.run = <uint32_t*>malloc(self.parser.count * sizeof(uint32_t))
            if self.run == NULL:
                raise MemoryError
        self.run_length = 0
        return 0

    cdef int gather(self, uint32_t value, list pieces) except -1:
        cdef Token* tokens = self.tokens
        cdef uint32_t inner = value + 1
        cdef bint is_object = tokens[value].kind == OBJECT
        if not value:
            return 0
        if tokens[value].kind == STRING:
            self.run[self.run_length] = value
            self.run_length += 1
        elif self.is_media(value) or (
            tokens[value].kind == LIST and tokens[value].size and tokens[inner].kind == INTEGER
        ):
            self.end_run(pieces)
            pieces.append(decode(self.source(value)))
        else:
            while inner < tokens[value].after:
                if not (is_object and MEANINGS[tokens[inner].word] & NOT_PREFIX):
                    self.gather(inner + is_object, pieces)
                inner = tokens[inner + is_object].after
        return 0

    cdef uint32_t attribution_size(self, Token* token) noexcept:
        cdef const char* text = <const char*>self.parser.strings + token.text
        cdef size_t size = len(ATTRIBUTION)
        if token.size < size or memcmp(text, PyBytes_AS_STRING(ATTRIBUTION), size):
            return 0
        cdef const char* line_end = <const char*>memchr(text, c"\n", token.size)
        return token.size if line_end == NULL else line_end + 1 - text

    cdef int end_run(self, list pieces) except -1:
        cdef Py_ssize_t size = 0
        cdef uint32_t place, skipped, length = self.run_length
        cdef Token* token
        self.run_length = 0
        for place in range(length):
            token = self.tokens + self.run[place]
            size += token.size - self.attribution_size(token)
        if not size:
            return 0
        piece = PyBytes_FromStringAndSize(NULL, size)
        cdef char* target = PyBytes_AS_STRING(piece)
        for place in range(length):
            token = self.tokens + self.run[place]
            skipped = self.attribution_size(token)
            memcpy(target, self.parser.strings + token.text + skipped, token.size - skipped)
            target += token.size - skipped
        pieces.append(piece)
        return 0

    cdef object build(self, uint32_t value, bint is_prose):
        cdef Token* tokens = self.tokens
        cdef uint32_t inner = value + 1
        if tokens[value].kind == STRING:
            return " " if is_prose and tokens[value].size else self.string(value)
        if tokens[value].kind == LIST:
            items = []
            while inner < tokens[value].after:
                items.append(self.build(inner, False))
                inner = tokens[inner].after
            return items
        if tokens[value].kind != OBJECT:
            return decode(self.source(value))
        members = {}
        while inner < tokens[value].after:
            is_prose = MEANINGS[tokens[inner].word] & PROSE
            members[self.string(inner)] = self.build(inner + 1, is_prose)
            inner = tokens[inner + 1].after
        return members
