# Checks a JSON text and its UTF-8, unescapes its strings, and lists its values in order.
#
# A bytes object ends with a NUL, which JSON allows nowhere. So code that reads a byte at a time
# stops there by itself, and only `copy_blocks` has to look out for the end.

cdef extern from *:
    """
    #ifdef __SSE2__
    #include <emmintrin.h>

    /* A bit for each quote, backslash, control or non-ASCII byte among 64. */
    static inline uint64_t special_bytes(const uint8_t *at) {
        uint64_t bits = 0;
        _Pragma("GCC unroll 4") for (int part = 0; part < 4; part++) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)at + part);
            /* The comparison is signed, so bytes from 0x80 on are less than a space too. */
            bits |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(
                _mm_cmplt_epi8(bytes, _mm_set1_epi8(' ')),
                _mm_or_si128(
                    _mm_cmpeq_epi8(bytes, _mm_set1_epi8(0x22)),
                    _mm_cmpeq_epi8(bytes, _mm_set1_epi8(0x5c))))) << 16 * part;
        }
        return bits;
    }
    #else
    static inline uint64_t special_bytes(const uint8_t *at) {
        uint64_t bits = 0;
        for (int place = 0; place < 64; place++) {
            int8_t byte = (int8_t)at[place];
            bits |= (uint64_t)((byte < ' ') | (byte == 0x22) | (byte == 0x5c)) << place;
        }
        return bits;
    }
    #endif
    """
    uint64_t special_bytes(const uint8_t* at) noexcept
    int lowest_bit "__builtin_ctzll"(uint64_t bits) noexcept

cdef enum:
    BLOCK = 64
    # Past these, Python reads the request. They bound the time that one can take here.
    MOST_TOKENS = 65536
    MOST_SKIPPED = 32768  # Outside the prompt, where Python may yet have to decode them.
    MOST_DEPTH = 64
    MOST_KEYS = 64
    # No number within these is out of range for Python's decoder.
    MOST_DIGITS = 18
    MOST_FRACTION_DIGITS = 30
    MOST_EXPONENT_DIGITS = 2

cdef enum Kind:
    OTHER  # A fraction, true, false or null.
    INTEGER
    STRING
    LIST
    OBJECT  # Followed by a key and a value for each of its members.

cdef struct Token:
    uint32_t start, end  # In the request.
    uint32_t text, size  # A string's place among the unescaped ones. A list's or object's length.
    uint32_t after  # The first token that is not inside it.
    uint8_t kind, word

cdef struct Parser:
    const uint8_t* data
    const uint8_t* end
    const uint8_t* at
    uint8_t* strings
    uint8_t* strings_end
    Token* tokens
    uint32_t count, room, skipped

cdef uint8_t[256] UNESCAPED
for escape, meaning in zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t'):
    UNESCAPED[escape] = meaning


cdef inline uint8_t next_byte(Parser* parser) noexcept:
    while parser.at[0] in b" \n\t\r":
        parser.at += 1
    return parser.at[0]


cdef inline int hex_unit(const uint8_t* at) noexcept:
    """The four digits' value, or -1."""
    cdef int value = 0, place
    for place in range(4):
        if c"0" <= at[place] <= c"9":
            value = value * 16 + at[place] - c"0"
        elif c"a" <= (at[place] | 0x20) <= c"f":
            value = value * 16 + (at[place] | 0x20) - c"a" + 10
        else:
            return -1
    return value


cdef inline int write_utf8(int point, uint8_t* target) noexcept:
    cdef int size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000), place
    for place in range(size - 1, 0, -1):
        target[place] = 0x80 | (point & 0x3F)
        point >>= 6
    target[0] = point if size == 1 else (0xF00 >> size & 0xF0) | point
    return size


cdef inline int utf8_size(const uint8_t* at) noexcept:
    """Of a well-formed sequence of several bytes (Unicode, table 3-7), or else 0."""
    cdef uint8_t lead = at[0]
    if not 0xC2 <= lead <= 0xF4:
        return 0
    cdef uint8_t least = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    cdef uint8_t most = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    if not least <= at[1] <= most:
        return 0
    if lead < 0xE0:
        return 2
    if at[2] & 0xC0 != 0x80:
        return 0
    if lead < 0xF0:
        return 3
    return 4 if at[3] & 0xC0 == 0x80 else 0


cdef inline const uint8_t* copy_blocks(
    const uint8_t* at, const uint8_t* end, uint8_t** written
) noexcept:
    """Copies ASCII and its short escapes, and returns where it met something else.

    It copies a whole block where a part would do, so it reads and writes past what it takes.
    """
    cdef uint8_t* target = written[0]
    cdef uint64_t special
    cdef int taken, place
    while end - at >= 2 * BLOCK + 1:
        special, taken = special_bytes(at), 0
        while special:
            place = lowest_bit(special)
            memcpy(target, at + taken, BLOCK)
            target += place - taken
            if at[place] != c"\\" or not UNESCAPED[at[place + 1]]:
                written[0] = target
                return at + place
            target[0] = UNESCAPED[at[place + 1]]
            target += 1
            taken = place + 2
            special &= ~(<uint64_t>3 << place)
        memcpy(target, at + taken, BLOCK)
        target += max(BLOCK - taken, 0)
        at += max(taken, BLOCK)
    written[0] = target
    return at


cdef bint parse_string(Parser* parser, Token* token) noexcept:
    cdef const uint8_t* at = parser.at + 1
    cdef uint8_t* target = parser.strings_end
    cdef size_t size
    cdef int point, low
    while True:
        at = copy_blocks(at, parser.end, &target)
        if at[0] == c"\\":
            if UNESCAPED[at[1]]:
                target[0] = UNESCAPED[at[1]]
                at += 2
                target += 1
                continue
            point = hex_unit(at + 2) if at[1] == c"u" else -1
            if point < 0 or 0xDC00 <= point <= 0xDFFF:
                return False
            at += 6
            if 0xD800 <= point < 0xDC00:
                low = hex_unit(at + 2) if at[0] == c"\\" and at[1] == c"u" else -1
                if not 0xDC00 <= low <= 0xDFFF:
                    return False
                point = 0x10000 + (point - 0xD800 << 10) + low - 0xDC00
                at += 6
            target += write_utf8(point, target)
        elif at[0] == c'"':
            break
        elif at[0] < c" ":
            return False
        elif at[0] < 0x80:  # Too near the end for a block.
            target[0] = at[0]
            at += 1
            target += 1
        else:
            while at[0] >= 0x80:
                size = utf8_size(at)
                if not size:
                    return False
                target[0], target[1] = at[0], at[1]
                target[size - 2], target[size - 1] = at[size - 2], at[size - 1]
                at += size
                target += size
    token.kind = STRING
    token.text, token.size = parser.strings_end - parser.strings, target - parser.strings_end
    token.word = word_of(parser.strings_end, token.size)
    parser.at, parser.strings_end = at + 1, target
    return True


cdef inline bint skip_digits(Parser* parser, int most) noexcept:
    cdef const uint8_t* first = parser.at
    while c"0" <= parser.at[0] <= c"9":
        parser.at += 1
    return 0 < parser.at - first <= most


cdef bint parse_number(Parser* parser, Token* token) noexcept:
    parser.at += parser.at[0] == c"-"
    if not skip_digits(parser, 1 if parser.at[0] == c"0" else MOST_DIGITS):
        return False
    token.kind = OTHER if parser.at[0] in b".eE" else INTEGER
    if parser.at[0] == c".":
        parser.at += 1
        if not skip_digits(parser, MOST_FRACTION_DIGITS):
            return False
    if parser.at[0] in b"eE":
        parser.at += 1
        parser.at += parser.at[0] in b"+-"
        return skip_digits(parser, MOST_EXPONENT_DIGITS)
    return True


cdef inline bint skip_literal(Parser* parser, const char* literal, size_t size) noexcept:
    if strncmp(<const char*>parser.at, literal, size):
        return False
    parser.at += size
    return True


cdef bint is_new_key(Parser* parser, uint32_t holder, uint32_t key) noexcept:
    cdef Token* tokens = parser.tokens
    cdef uint32_t other = holder + 1, size = tokens[key].size
    while other != key:
        if tokens[other].size == size and tokens[other].word == tokens[key].word and not memcmp(
            parser.strings + tokens[other].text, parser.strings + tokens[key].text, size
        ):
            return False
        other = tokens[other + 1].after
    return True


cdef bint parse_items(Parser* parser, uint32_t holder, int depth, bint is_kept) noexcept:
    """A list's or an object's. Only what is inside the prompt's fields is kept."""
    cdef bint is_object = parser.at[0] == c"{", keeps_value = is_kept
    cdef uint8_t closing = c"}" if is_object else c"]"
    cdef uint32_t key
    parser.tokens[holder].kind = OBJECT if is_object else LIST
    parser.at += 1
    while next_byte(parser) != closing:
        if parser.tokens[holder].size:
            if parser.at[0] != c",":
                return False
            parser.at += 1
        parser.tokens[holder].size += 1
        if is_object:
            key = parser.count
            if next_byte(parser) != c'"' or not parse_value(parser, depth, is_kept):
                return False
            if next_byte(parser) != c":":
                return False
            parser.at += 1
            if is_kept and (
                parser.tokens[holder].size > MOST_KEYS or not is_new_key(parser, holder, key)
            ):
                return False
            if depth == 1:
                keeps_value = MEANINGS[parser.tokens[key].word] & HOLDS_PROMPT
        if not parse_value(parser, depth, keeps_value):
            return False
        if not is_kept:
            parser.skipped += parser.count - holder - 1
            parser.count = holder + 1
            if parser.skipped > MOST_SKIPPED:
                return False
    parser.at += 1
    return True


cdef bint parse_value(Parser* parser, int depth, bint is_kept) noexcept:
    cdef uint32_t index = parser.count
    cdef Token* token
    if index == parser.room:
        if index >= MOST_TOKENS:
            return False
        token = <Token*>realloc(parser.tokens, (2 * index or 32) * sizeof(Token))
        if token == NULL:
            return False
        parser.tokens, parser.room = token, 2 * index or 32
    cdef uint8_t first = next_byte(parser)
    cdef bint is_valid
    parser.count += 1
    token = parser.tokens + index
    token.start, token.size, token.kind, token.word = parser.at - parser.data, 0, OTHER, 0
    if first == c'"':
        is_valid = parse_string(parser, token)
    elif first in b"{[":
        is_valid = depth < MOST_DEPTH and parse_items(parser, index, depth + 1, is_kept)
        token = parser.tokens + index  # They may have moved.
    elif first == c"t":
        is_valid = skip_literal(parser, b"true", 4)
    elif first == c"f":
        is_valid = skip_literal(parser, b"false", 5)
    elif first == c"n":
        is_valid = skip_literal(parser, b"null", 4)
    else:
        is_valid = parse_number(parser, token)
    token.end, token.after = parser.at - parser.data, parser.count
    return is_valid
