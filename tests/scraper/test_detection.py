"""An hour of a provider's life at a time, on a clock that is just a number."""

from fastproxy.scraper.detection import Detection, Outcome
from fastproxy.state.cells import EngineState

READING, NOT_AN_ENGINE, NO_ANSWER = Outcome


def live(answers, healthy=lambda second: False, scrape_interval=1000, **options):
    """`answers` maps a second to what /metrics does from then on. Probes come every 5 s."""
    detection, asked = Detection(0, scrape_interval, **options), []
    for second in range(3600):
        if second % 5 == 1:
            detection.probed(healthy(second), second)
        if second >= detection.next_ask:
            asked.append(second)
            detection.asked(answers[max(at for at in answers if at <= second)], second)
    return asked, detection.state


def test_an_engine_is_read_every_interval():
    assert live({0: READING}, scrape_interval=2) == (list(range(0, 3600, 2)), EngineState.ACTIVE)


def test_a_second_answer_that_is_not_engine_metrics_drops_it_for_good():
    assert live({0: NOT_AN_ENGINE}, lambda second: second > 1000) == ([0, 300], EngineState.DROPPED)


def test_silence_is_asked_every_five_minutes_until_the_deadline():
    assert live({0: NO_ANSWER}) == ([0, 300, 600, 900], EngineState.DROPPED)


def test_a_probe_that_starts_passing_prompts_a_question_at_once():
    found = live({0: NO_ANSWER, 40: READING}, lambda second: second > 40)
    assert found == ([0, 41, 1041, 2041, 3041], EngineState.ACTIVE)


def test_probes_that_keep_passing_prompt_nothing_until_the_one_extra_question():
    assert live({0: NO_ANSWER}, lambda second: True) == (
        [0, 300, 600, 900, 901],
        EngineState.DROPPED,
    )


def test_the_extra_question_finds_an_engine_that_loaded_slowly():
    found = live({0: NO_ANSWER, 2000: READING}, lambda second: second > 2000)
    assert found == ([0, 300, 600, 900, 2001, 3001], EngineState.ACTIVE)


def test_the_extra_question_is_asked_exactly_once_however_health_flaps():
    asked, state = live({0: NO_ANSWER}, lambda second: second > 1000 and second % 10 == 1)
    assert (asked, state) == ([0, 300, 600, 900, 1001], EngineState.DROPPED)


def test_one_that_has_answered_is_owed_no_extra_question():
    found = live({0: NOT_AN_ENGINE, 1: NO_ANSWER}, lambda second: second > 1000)
    assert found == ([0, 300, 600, 900], EngineState.DROPPED)


def test_a_recovery_does_not_move_the_deadline():
    asked, _ = live({0: NO_ANSWER}, lambda second: second == 701)
    assert asked == [0, 300, 600, 701, 900]


def test_one_that_ever_gave_a_reading_is_never_dropped():
    expected = ([0, 1000, 2000, 3000], EngineState.ACTIVE)
    assert live({0: READING, 1: NOT_AN_ENGINE}) == expected
    assert live({0: NO_ANSWER}, known_engine=True) == expected
