# The vocabulary as a hash table. A string's `word` is its place there, or 0 for any other string.

cdef enum Meaning:
    HOLDS_PROMPT = 1
    NOT_TEXT = 2
    NOT_PREFIX = 4
    FLAT_PART = 8
    OPENING_ROLE = 16
    PROSE = 32

cdef enum:
    WORDS = 256
    LONGEST_WORD = 24

cdef uint8_t[WORDS] MEANINGS
cdef uint8_t[WORDS] SIZES
cdef uint8_t[WORDS][LONGEST_WORD] SPELLINGS
cdef list NAMES = [None] * WORDS
cdef dict PLACES = {}


cdef inline uint8_t place_of(const uint8_t* text, size_t size) noexcept:
    """Where the word is, or else the free place that it would take."""
    cdef uint8_t place = (size * 61 + text[0] * 7 + text[size >> 1] * 29 + text[size - 1]) & 0xFF
    while not place or (
        SIZES[place] and (SIZES[place] != size or memcmp(SPELLINGS[place], text, size))
    ):
        place += 1
    return place


cdef inline uint8_t word_of(const uint8_t* text, size_t size) noexcept:
    if not 0 < size <= LONGEST_WORD:
        return 0
    cdef uint8_t place = place_of(text, size)
    return place if SIZES[place] else 0


cdef uint8_t learn(str name, uint8_t meaning = 0) except 0:
    cdef bytes text = name.encode()
    if not 0 < len(text) <= LONGEST_WORD or NAMES.count(None) < WORDS // 2:
        raise ValueError(f"the kernel's vocabulary has no room for {name!r}")
    cdef uint8_t place = place_of(text, len(text))
    memcpy(SPELLINGS[place], <const char*>text, len(text))
    SIZES[place], NAMES[place] = len(text), sys.intern(name)
    MEANINGS[place] |= meaning
    PLACES[name] = place
    return place


for names, meaning in (
    (("messages", *vocabulary.TEXT_FIELDS, *vocabulary.SYSTEM_FIELDS), HOLDS_PROMPT),
    (vocabulary.NOT_TEXT, NOT_TEXT),
    (vocabulary.NOT_PREFIX, NOT_PREFIX),
    (vocabulary.FLAT_PARTS, FLAT_PART),
    (vocabulary.OPENING_ROLES, OPENING_ROLE),
    (vocabulary.PROSE, PROSE),
    (vocabulary.SOUGHT, 0),
    (vocabulary.SIMPLE_CHAT_FIELDS, 0),  # Only so that their names need not be made again.
):
    for name in names:
        learn(name, meaning)

cdef uint8_t MESSAGES = learn("messages"), INPUT = learn("input"), TYPE = learn("type")
cdef uint8_t ROLE = learn("role"), CONTENT = learn("content"), TEXT = learn("text")
cdef uint8_t TOOL_CALLS = learn("tool_calls")
