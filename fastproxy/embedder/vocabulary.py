"""What the guards know about English and German words. All is in case-folded form."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Language:
    fillers: frozenset[str]
    """Words that come and go when a question is reworded."""
    modals: frozenset[str]
    """Words that are fillers in "how should I", but matter in "should I"."""
    question_words: frozenset[str]
    synonyms: dict[str, str]
    numbers: dict[str, str]
    negations: frozenset[str]
    endings: re.Pattern[str]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _synonyms(groups: str) -> dict[str, str]:
    """Each word of a group stands for the group's first."""
    return {word: group.split()[0] for group in groups.split(",") for word in group.split()}


def _counting(small: str, tens: str) -> dict[str, str]:
    return {word: str(value) for value, word in enumerate(small.split())} | {
        word: str(value * 10) for value, word in enumerate(tens.split(), 2)
    }


ENGLISH = Language(
    fillers=_words("""
        a an the this that these those some any it its i my you we our us there is are am be
        been being do does doing have has get got of in on at for with by about as to from and
        so then if what which s ve m re d please pls kindly hi hello hey thanks thank just really
        exactly actually quick question tell explain describe give show help know want like let
        need wondering using use go something okay ok
    """),
    modals=_words("can could should would must may might shall"),
    question_words=_words("how what which why when where who"),
    synonyms=_synonyms("""
        i me, to into, what whats, how way ways steps, who whom, was were did, can could,
        delete remove, buy purchase, fix repair, create make, write draft compose,
        recommend suggest,
        difference differences differ, summary summarize summarise, mean meaning means,
        big large, biggest largest, start begin, photo picture, photos pictures, choose pick,
        enable activate, disable deactivate, versus vs, calculate compute,
        why reason, generate produce
    """),
    numbers=_counting(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
        "fifteen sixteen seventeen eighteen nineteen",
        "twenty thirty forty fifty sixty seventy eighty ninety",
    ),
    negations=_words("""
        not no never none nothing nobody nowhere neither nor without except excluding non cannot
        dont doesnt didnt isnt arent wasnt werent cant couldnt wont wouldnt shouldnt havent hasnt
    """),
    endings=re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$"),
)

GERMAN = Language(
    fillers=_words("""
        der die das den dem des ein eine einen einem einer eines ich mein meine meinen meinem meiner
        du sie wir uns man es ist sind bin hat habe haben gibt wird werden in im am auf unter bei
        beim für mit von vom zu zum zur nach über und dass wenn was welche welcher welches welchen
        bitte hallo danke mal denn doch eigentlich genau so etwas erkläre erklär erklären sag sage
        sagen nenne nenn nennen gib geben zeig zeige zeigen möchte will wissen tun kannst könntest
        lautet heisst
    """),
    modals=_words("kann können könnte soll sollte muss müssen darf dürfen"),
    question_words=_words("wie was welche welcher welches welchen warum wann wo wer"),
    synonyms=_synonyms("""
        ich mir mich, warum wieso weshalb, war waren, löschen entfernen, lösche entferne,
        schreibe verfasse, beginnt startet
    """),
    numbers=_counting(
        "null eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn "
        "fünfzehn sechzehn siebzehn achtzehn neunzehn",
        "zwanzig dreissig vierzig fünfzig sechzig siebzig achtzig neunzig",
    ),
    negations=_words("""
        nicht nichts nie niemals niemand nirgends kein keine keinen keinem keiner keines weder ohne
        ausser
    """),
    endings=re.compile(r"(?<=\w{3})(?:en|es|et|e|t|s|n)$"),
)

OTHER_NUMBERS = re.compile(
    r"(?:hundred|thousand|million|billion|trillion|dozen|half|quarter|twice|double|triple"
    r"|first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|\w+teenth)s?"
    r"|\w{0,20}(?:hundert|tausend|million|milliarde|dutzend|und\w{1,6}(?:zig|ssig))\w*"
    r"|(?:erst|zweit|dritt|viert|fünft|sechst|siebt|neunt|zehnt|halb|doppelt)e[mnrs]?"
)

OPPOSITES = _words("""
    enable disable enabled disabled increase decrease ascending descending before after
    minimum maximum install uninstall encrypt decrypt import export upload download
    he him his she her hers
    aktivieren aktiviere deaktivieren deaktiviere aufsteigend absteigend
""")
"""Words that embeddings put next to their opposites, however the rest is worded."""

PARTICLES = _words("in on at for with by about to from of like")
"""Words that are fillers, except as in "log in", "check in for" or "what is it like"."""

ARTICLES = _words("a an the der die das den dem des ein eine einen einem einer eines")

OPENERS = _words("name list")
"""Words that are fillers only at the start of a prompt."""

ABOUT_WORDING = re.compile(
    r"translat|proofread|rephras|rewrit|reword|paraphras|gramma|spell|übersetz|korrigier|umformulier"
)
"""Matches requests about wording, in which even the fillers matter."""

DIRECTIONS = (
    _words("to nach zu zum zur"),
    _words("from von vom aus"),
    _words("than als"),
    _words("for für"),
    _words("by"),
    _words("with mit"),
    _words("in on at im am auf bei beim"),
    _words("unter"),
    _words("about über"),
)
SYMMETRIC = _words("and or versus und oder")
