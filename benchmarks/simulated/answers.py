"""`explain` with no check: two recipes are compared by their answers alone."""

from random import Random

from playhead.conversation import Answer, Text
from playhead.experiments.explain.answer_test import SequentialTest
from simulated.explain import WORDS
from simulated.traffic import Outcome


def compare(changed_share: float, growth: float, random: Random) -> Outcome:
    """Answers are strings of random words and one fact. Some new ones give another fact, or all are longer."""
    usual = random.choice([10, 40])

    def answer(share: float, scale: float) -> Answer:
        words = random.choices(WORDS, k=round(usual * scale * random.uniform(0.7, 1.3)))
        words[random.randrange(len(words))] = "14" if random.random() < share else "30"
        return Answer(parts=(Text(text=" ".join(words)),))

    test, old, new, decision = SequentialTest(), list[Answer](), list[Answer](), None
    while size := test.next_size():
        old += [answer(0, 1) for _ in range(size - len(old))]
        new += [answer(changed_share, growth) for _ in range(size - len(new))]
        decision = test.look(old, new)
    alarm = decision == "differ"
    return Outcome(alarm, alarm == bool(changed_share or growth != 1), 2 * len(old), old[0] != new[0], not alarm)
